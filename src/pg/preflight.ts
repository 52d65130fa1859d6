// Finds everything that would keep a source from being followed, so that it can be mended in one go.

import { WalsieveError, type WarningHandler } from "../base/errors.ts";
import { layoutOfMajor, SUPPORTED_MAJORS } from "../wal/layouts.ts";
import { connect, type Connection, ServerError } from "./connection.ts";
import { quoteIdentifier } from "./quote.ts";
import { show } from "./replication.ts";
import { SqlState, sqlStateOf } from "./server_error.ts";

export interface Needs {
  readonly decodesRows: boolean;
  readonly slot?: string;
  /** How many replication connections are open at once, at most. */
  readonly senders: number;
  /** Further checks, given the major and any SQL session. Each throws what it finds. */
  readonly checks?: readonly ((major: number, sql?: Connection) => unknown)[];
}

interface Problem {
  readonly message: string;
  readonly remedy: string;
}

export class NotReady extends WalsieveError {
  constructor(readonly problems: readonly Problem[]) {
    const list = problems.map(({ message, remedy }, index) =>
      `\n  ${index + 1}. ${message}\n     fix: ${remedy}`
    );
    super(
      "SOURCE_NOT_READY",
      `The source cannot be followed yet:${list.join("")}`,
      `Mend ${problems.length === 1 ? "that" : "these"} and run again`,
    );
  }
}

/** Returns a replication connection, or throws SOURCE_NOT_READY with every problem and its fix. */
export async function preflight(
  conninfo: string,
  needs: Needs,
  onWarning?: WarningHandler,
): Promise<Connection> {
  const sql = await caught(() => connect(conninfo));
  const sender = await caught(() => connect(conninfo, { replication: "physical", onWarning }));
  const open = [sql, sender].filter((each): each is Connection => !(each instanceof Error));
  const problems = new Map<string, Problem>();
  try {
    // With no session nothing more can be checked, so the error keeps its own code.
    if (open.length === 0) throw loginFailure(sql as WalsieveError, sender as WalsieveError);
    if (sender instanceof Error) problems.set(topicOf(sender), sender);
    if (sql instanceof ServerError && sql.sqlState === SqlState.invalidCatalogName) {
      problems.set("db", sql);
    }
    await checkSettings(open[0], needs, problems);
    if (!(sql instanceof Error)) await checkCatalogs(sql, needs, problems, open.length - 1);
    for (const check of needs.checks ?? []) {
      const found = await caught(() =>
        check(open[0].major, sql instanceof Error ? undefined : sql)
      );
      if (found instanceof WalsieveError) problems.set(found.message, found);
    }
    if (problems.size > 0) throw new NotReady([...problems.values()]);
    return open.pop()!;
  } finally {
    for (const connection of open) await connection.close();
  }
}

async function checkSettings(
  connection: Connection,
  { decodesRows }: Needs,
  problems: Map<string, Problem>,
): Promise<void> {
  if (!layoutOfMajor(connection.major)) {
    problems.set("version", {
      message: `Expected ${SUPPORTED_MAJORS}, found ${connection.major}`,
      remedy: connection.major < 15 ? "Upgrade the source" : "Look for a newer walsieve",
    });
  }
  // A standby's own settings say nothing of its WAL.
  if (connection.isStandby) return;
  const level = await show(connection, "wal_level");
  if (level === "minimal") {
    problems.set("wal_level", {
      message: "Expected wal_level=replica or logical, found minimal",
      remedy: "Run ALTER SYSTEM SET wal_level = replica; and restart the server",
    });
  }
  if (decodesRows && level !== "logical" && await show(connection, "full_page_writes") === "off") {
    problems.set("full_page_writes", {
      message: "Expected full_page_writes=on or wal_level=logical, found neither",
      remedy: "Run ALTER SYSTEM SET full_page_writes = on; and reload the server's configuration",
    });
  }
}

/** @param ownSenders How many of the senders in use are ours. */
async function checkCatalogs(
  sql: Connection,
  { slot, senders }: Needs,
  problems: Map<string, Problem>,
  ownSenders: number,
): Promise<void> {
  const [[mayReplicate, maxSenders, usedSenders, maxSlots, usedSlots, slotKind, slotUser]] =
    await sql.query(
      `SELECT (SELECT rolreplication OR rolsuper FROM pg_roles WHERE rolname = session_user),
        current_setting('max_wal_senders'), (SELECT count(*) FROM pg_stat_replication),
        current_setting('max_replication_slots'), (SELECT count(*) FROM pg_replication_slots),
        max(slot_type), max(active_pid) FROM pg_replication_slots WHERE slot_name = $1`,
      [slot ?? ""],
    );
  if (mayReplicate !== "t") {
    problems.set("role", {
      message: `Role ${sql.user} lacks the REPLICATION attribute`,
      remedy: `Run ALTER ROLE ${quoteIdentifier(sql.user)} REPLICATION;`,
    });
  }
  const othersSenders = Number(usedSenders) - ownSenders;
  if (Number(maxSenders) - othersSenders < senders) {
    problems.set("senders", {
      message: `Expected room for ${senders} more replication connections, found ` +
        `max_wal_senders=${maxSenders} with ${othersSenders} in use`,
      remedy: "Stop another replication client, or raise max_wal_senders and restart the server",
    });
  }
  if (slot !== undefined && slotKind === null && Number(usedSlots) >= Number(maxSlots)) {
    problems.set("slot", {
      message: `Expected a free replication slot, found max_replication_slots=${maxSlots} with ` +
        `${usedSlots} in use`,
      remedy: "Drop an unused slot, raise max_replication_slots and restart the server, or pass " +
        "--no-slot",
    });
  } else if (slotKind === "logical" || slotUser !== null) {
    const obstacle = slotKind === "logical" ? "logical" : `held by process ${slotUser}`;
    problems.set("slot", {
      message: `Slot ${slot} is ${obstacle}`,
      remedy: "Pass --slot with another name",
    });
  }
}

/** The key of a refused login's problem. `checkCatalogs` may replace it with a clearer message. */
function topicOf(error: WalsieveError): string {
  const state = sqlStateOf(error);
  if (state === SqlState.insufficientPrivilege) return "role";
  return state === SqlState.tooManyConnections ? "senders" : "login";
}

function loginFailure(sql: WalsieveError, sender: WalsieveError): WalsieveError {
  const isSame = sql.code === sender.code && sql.remedy === sender.remedy;
  return isSame || !(sender instanceof ServerError) ? sender : new NotReady([sender, sql]);
}

/** The result of `action`, or the WalsieveError that it throws. */
async function caught<Result>(action: () => Result): Promise<Awaited<Result> | WalsieveError> {
  try {
    return await action();
  } catch (error) {
    if (error instanceof WalsieveError) return error;
    throw error;
  }
}

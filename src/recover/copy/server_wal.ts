// Reads the segments that a server still has in its `pg_wal`: with SQL if the role may read files, and
// else by replication. Neither way needs a slot or a checkpoint.

import { type History, parseHistory, timelineOfSegment } from "../../archive/timelines.ts";
import { concat } from "../../base/bytes.ts";
import { WalsieveError, type WarningHandler } from "../../base/errors.ts";
import { within } from "../../base/waiting.ts";
import { connect, type Connection, ServerError } from "../../pg/connection.ts";
import { quoteIdentifier } from "../../pg/quote.ts";
import {
  createReplicationSlot,
  identifySystem,
  show,
  startReplication,
  type WalStream,
} from "../../pg/replication.ts";
import { badReply, lsnColumn } from "../../pg/reply.ts";
import { isWalRemoved } from "../../pg/server_error.ts";
import { listServerFolder, readServerFile } from "../../pg/server_files.ts";
import { findSegment } from "../../sources/retained_wal.ts";
import { fetchHistory } from "../../sources/server_history.ts";
import { layoutOfMajor, SUPPORTED_MAJORS } from "../../wal/layouts.ts";
import type { Lsn } from "../../wal/lsn.ts";
import type { ClusterInfo } from "../../wal/page.ts";
import {
  historyName,
  parseSegmentName,
  segmentName,
  segmentStart,
} from "../../wal/segment_name.ts";

/** What a role must be allowed to execute, to do without replication. */
export const READ_FUNCTIONS: readonly string[] = [
  "pg_ls_dir(text, boolean, boolean)",
  "pg_read_binary_file(text, bigint, bigint, boolean)",
];

const STOP_MILLISECONDS = 1000;

export interface ServerState {
  readonly cluster: ClusterInfo;
  readonly history: History;
  /** How far the WAL is flushed. */
  readonly endLsn: Lsn;
  readonly isStandby: boolean;
}

export interface ServerWal {
  readonly method: "SQL" | "replication";
  state(): Promise<ServerState>;
  /** Where the oldest segment starts that the server has, from `fromLsn` on. */
  oldestLsn(state: ServerState, fromLsn: Lsn): Promise<Lsn>;
  /**
   * The first `bytes` of the segment that starts at `lsn`, or fewer if the server removes it. Each
   * chunk is valid until the next.
   */
  read(state: ServerState, lsn: Lsn, bytes: number): AsyncIterable<Uint8Array>;
  /** Opens a session that keeps the WAL from the last redo point on, until it is closed. */
  hold(): Promise<Connection>;
  /** Ends the session. The next call opens another. */
  close(): Promise<void>;
}

export function nameOn({ cluster: { segmentBytes }, history }: ServerState, lsn: Lsn): string {
  const timeline = timelineOfSegment(history.timelines, lsn + BigInt(segmentBytes))!;
  return segmentName(timeline, lsn, segmentBytes);
}

export async function openServerWal(
  conninfo: string,
  onWarning: WarningHandler,
): Promise<ServerWal> {
  // pg_hba.conf may admit the role for replication alone.
  const sql = await connect(conninfo, { onWarning }).catch((error) => {
    if (!(error instanceof ServerError)) throw error;
    return error;
  });
  if (!(sql instanceof ServerError)) {
    const mayRead = await mayReadWal(sql).finally(() => sql.close());
    if (mayRead) return new SqlWal(conninfo, sql);
  }
  try {
    const connection = await connect(conninfo, { onWarning, replication: "physical" });
    return new ReplicationWal(conninfo, connection);
  } catch (error) {
    if (!(error instanceof ServerError)) throw error;
    if (sql instanceof ServerError) throw error.sqlState === "42501" ? error : sql;
    const remedy = `${error.remedy}. Or, to do without replication, ${readGrant(sql)}`;
    throw new WalsieveError(error.code, error.message, remedy, {}, { cause: error });
  }
}

export function readGrant({ user, database }: Pick<Connection, "user" | "database">): string {
  return `run this in database ${database}: ` +
    `GRANT EXECUTE ON FUNCTION ${READ_FUNCTIONS.join(", ")} TO ${quoteIdentifier(user)};`;
}

async function mayReadWal(connection: Connection): Promise<boolean> {
  requireMajor(connection);
  const [[may]] = await connection.query(
    "SELECT has_function_privilege($1, 'EXECUTE') AND has_function_privilege($2, 'EXECUTE')",
    READ_FUNCTIONS,
  );
  return may === "t";
}

function requireMajor({ major }: Connection): number {
  if (layoutOfMajor(major)) return major;
  const message = `Expected ${SUPPORTED_MAJORS}, found ${major}`;
  throw new WalsieveError("WAL_UNSUPPORTED", message, "Use a source of one of those versions");
}

/** Takes `wal_segment_size` as SHOW gives it. */
function parseSegmentSize(text: string | null): number {
  const [, amount, unit] = /^(\d{1,4})([MG])B$/.exec(text ?? "") ?? [];
  if (!Number(amount)) throw badReply("a segment size", text);
  return Number(amount) * 2 ** (unit === "M" ? 20 : 30);
}

function slotName(): string {
  return `walsieve_copy_${crypto.randomUUID().slice(0, 8)}`;
}

/** Sessions with the one server that answered first, where the connection string names several. */
class Sessions {
  #current: Connection | undefined;

  constructor(
    readonly conninfo: string,
    readonly first: Connection,
    readonly replication?: "physical",
  ) {
    this.#current = first;
  }

  async current(): Promise<Connection> {
    if (!this.#current?.isOpen) this.#current = await this.open();
    return this.#current;
  }

  open(): Promise<Connection> {
    return connect(this.conninfo, { replication: this.replication, only: this.first.host });
  }

  /** Opens a session of its own, and leaves it open if `work` succeeds. */
  async openWith(work: (connection: Connection) => Promise<unknown>): Promise<Connection> {
    const connection = await this.open();
    try {
      await work(connection);
      return connection;
    } catch (error) {
      await connection.close();
      throw error;
    }
  }

  async close(): Promise<void> {
    await this.#current?.close();
  }
}

class SqlWal implements ServerWal {
  readonly method = "SQL";
  readonly #sessions: Sessions;

  constructor(conninfo: string, first: Connection) {
    this.#sessions = new Sessions(conninfo, first);
  }

  async state(): Promise<ServerState> {
    const connection = await this.#sessions.current();
    const [[systemId, size, isStandby, end]] = await connection.query(
      `SELECT system_identifier, current_setting('wal_segment_size'), pg_is_in_recovery(),
        CASE WHEN pg_is_in_recovery()
          THEN greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn())
          ELSE pg_current_wal_flush_lsn() END
      FROM pg_control_system()`,
    );
    if (!/^-?\d+$/.test(systemId ?? "")) throw badReply("a system identifier", systemId);
    const segmentBytes = parseSegmentSize(size);
    const endLsn = lsnColumn(end);
    // No function gives a standby's timeline. Its newest file for the last segment is named for it.
    const place = segmentName(0, endLsn - 1n, segmentBytes).slice(8);
    const last = (await this.#segments()).findLast((name) => name.slice(8) === place);
    if (!last) throw badReply(`a segment ending in ${place} in pg_wal`, "none");
    const history = await this.#history(parseSegmentName(last, segmentBytes).timeline);
    const cluster = {
      major: connection.major,
      systemId: BigInt.asUintN(64, BigInt(systemId!)),
      segmentBytes,
    };
    return { cluster, history, endLsn, isStandby: isStandby === "t" };
  }

  async oldestLsn(state: ServerState, fromLsn: Lsn): Promise<Lsn> {
    const { segmentBytes } = state.cluster;
    const starts = (await this.#segments()).flatMap((name) => {
      const { lsn } = parseSegmentName(name, segmentBytes);
      return lsn >= fromLsn && name === nameOn(state, lsn) ? [lsn] : [];
    });
    return starts[0] ?? segmentStart(state.endLsn, segmentBytes);
  }

  async *read(state: ServerState, lsn: Lsn, bytes: number): AsyncGenerator<Uint8Array> {
    const connection = await this.#sessions.current();
    for await (const chunk of readServerFile(connection, `pg_wal/${nameOn(state, lsn)}`)) {
      yield chunk.subarray(0, bytes);
      bytes -= chunk.length;
      if (bytes <= 0) return;
    }
  }

  hold(): Promise<Connection> {
    return this.#sessions.openWith((connection) =>
      connection.query("SELECT pg_create_physical_replication_slot($1, true, true)", [slotName()])
    );
  }

  close(): Promise<void> {
    return this.#sessions.close();
  }

  async #segments(): Promise<string[]> {
    const names = await listServerFolder(await this.#sessions.current(), "pg_wal");
    return names.filter((name) => /^[0-9A-F]{24}$/.test(name)).sort();
  }

  /** A history file that the server lacks is left out. */
  async #history(timeline: number): Promise<History> {
    const files = new Map<number, Uint8Array>();
    const fetch = async (each: number): Promise<void> => {
      const path = `pg_wal/${historyName(each)}`;
      const chunks = await Array.fromAsync(readServerFile(await this.#sessions.current(), path));
      if (chunks.length > 0) files.set(each, concat(chunks));
    };
    if (timeline > 1) await fetch(timeline);
    const content = files.get(timeline);
    if (!content) return { timelines: [{ timeline, fromLsn: 0n }], files };
    const timelines = parseHistory(content, timeline, historyName(timeline));
    for (const older of timelines.slice(1, -1)) await fetch(older.timeline);
    return { timelines, files };
  }
}

class ReplicationWal implements ServerWal {
  readonly method = "replication";
  readonly #sessions: Sessions;
  /** One stream serves segment after segment. `rest` is what has come of it beyond `lsn`. */
  #open: { stream: WalStream; timeline: number; lsn: Lsn; rest: Uint8Array } | undefined;

  constructor(conninfo: string, first: Connection) {
    this.#sessions = new Sessions(conninfo, first, "physical");
  }

  async state(): Promise<ServerState> {
    const connection = await this.#idleSession();
    const major = requireMajor(connection);
    const { systemId, timeline, lsn } = await identifySystem(connection);
    const segmentBytes = parseSegmentSize(await show(connection, "wal_segment_size"));
    const history = await fetchHistory(connection, timeline);
    const { isStandby } = connection;
    return { cluster: { major, systemId, segmentBytes }, history, endLsn: lsn, isStandby };
  }

  /**
   * The protocol cannot list files, so segments are asked for. Each that is gone puts an error in the
   * server's log, so the search goes back from the end in doubling steps.
   */
  async oldestLsn({ cluster, history, endLsn }: ServerState, fromLsn: Lsn): Promise<Lsn> {
    const size = BigInt(cluster.segmentBytes);
    const has = async (segment: bigint): Promise<boolean> => {
      const connection = await this.#idleSession();
      const places = { connection, serverLsn: endLsn, timelines: history.timelines };
      return await findSegment(places, segment * size) === "server";
    };
    let missing = fromLsn / size;
    if (missing > 0n && await has(missing)) return fromLsn;
    let present = (endLsn - 1n) / size;
    for (let step = 1n; present - step > missing; step *= 2n) {
      if (await has(present - step)) present -= step;
      else missing = present - step;
    }
    while (present - missing > 1n) {
      const middle = (present + missing) / 2n;
      if (await has(middle)) present = middle;
      else missing = middle;
    }
    return present * size;
  }

  async *read(state: ServerState, lsn: Lsn, bytes: number): AsyncGenerator<Uint8Array> {
    const { timeline } = parseSegmentName(nameOn(state, lsn), state.cluster.segmentBytes);
    try {
      if (this.#open?.lsn !== lsn || this.#open.timeline !== timeline) {
        const stream = await startReplication(await this.#idleSession(), { lsn, timeline });
        this.#open = { stream, timeline, lsn, rest: new Uint8Array() };
      }
      const open = this.#open;
      while (bytes > 0) {
        if (open.rest.length === 0) {
          const step = await open.stream.next();
          if (step.done) return await this.close();
          open.rest = step.value.bytes;
        }
        const chunk = open.rest.subarray(0, bytes);
        open.rest = open.rest.subarray(chunk.length);
        open.lsn += BigInt(chunk.length);
        bytes -= chunk.length;
        yield chunk;
      }
    } catch (error) {
      await this.close();
      if (!isWalRemoved(error)) throw error;
    }
  }

  hold(): Promise<Connection> {
    return this.#sessions.openWith((connection) =>
      createReplicationSlot(connection, slotName(), { temporary: true })
    );
  }

  async close(): Promise<void> {
    const stream = this.#open?.stream;
    this.#open = undefined;
    // Ending the COPY first spares the server's log an unexpected end of file.
    if (stream) await within(STOP_MILLISECONDS, stream.stop().catch(() => {}));
    await this.#sessions.close();
  }

  async #idleSession(): Promise<Connection> {
    if (this.#open) await this.close();
    return await this.#sessions.current();
  }
}

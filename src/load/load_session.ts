// A session on the source whose snapshot can be joined to the stream.

import { WalsieveError } from "../base/errors.ts";
import { retry } from "../base/retry.ts";
import { pause, Reminder } from "../base/waiting.ts";
import { type Connection, ServerError } from "../pg/connection.ts";
import { quoteLiteral } from "../pg/quote.ts";
import { badReply, lsnColumn } from "../pg/reply.ts";
import { sqlStateOf } from "../pg/server_error.ts";
import type { Lsn } from "../wal/lsn.ts";
import { parseSnapshot, type Snapshot } from "./cut.ts";

export interface SourceTable {
  /** Quoted and qualified. */
  readonly name: string;
  readonly kind: string;
  readonly isPopulated: boolean;
}

export interface OpenSnapshot extends Snapshot {
  /** The end of the WAL just after it was taken. */
  readonly lsn: Lsn;
  /** By OID, those of the tables that still exist. All are locked against DDL. */
  readonly tables: ReadonlyMap<number, SourceTable>;
}

/** With these, output functions give the text that our codecs do. */
export const TEXT_SETTINGS =
  "SET TimeZone = 'UTC'; SET lc_monetary = 'C'; SET search_path = pg_catalog, public";
/** A table that has just been renamed or dropped, a deadlock with DDL, or a lock that takes too long. */
const PASSING_STATES = /^(42P01|3F000|40P01|55P03)/;
/** The SQLSTATEs of a query whose table was renamed after {@link locate} had named it. */
const RENAMED_STATES = /^(42P01|3F000|22012)/;
const REMINDER_MILLISECONDS = 10_000;

export function standbyRefused(): WalsieveError {
  return new WalsieveError(
    "SOURCE_NOT_READY",
    "Tables cannot be loaded from a standby, whose snapshots do not list running transactions",
    "Point --source at the primary until the load is done, or start with --no-initial-load",
  );
}

/** The oldest running transaction before $1 that is not in $2, and not known to be another database's. */
const OLDEST_AWAITED = `
  SELECT min(id)::xid FROM pg_snapshot_xip(pg_current_snapshot()) id
  WHERE id < $1 AND id::xid <> ALL ($2)
    AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_xid = id::xid AND datname <> current_database())
    AND NOT EXISTS (SELECT FROM pg_prepared_xacts WHERE transaction = id::xid AND database <> current_database())`;

/** Waits until this database's transactions that have written WAL so far have ended, and are seen to have. */
export async function awaitEarlier(
  connection: Connection,
  except: readonly number[],
  onWait: (message: string) => void,
): Promise<void> {
  if (connection.isStandby) throw standbyRefused();
  // A snapshot's own xmax may be short of ids that are in use, so we take one.
  const [[ours]] = await connection.query("SELECT pg_current_xact_id()");
  for (let waited = 0;; waited += 50) {
    const [[oldest]] = await connection.query(OLDEST_AWAITED, [ours!, `{${except}}`]);
    if (!oldest) return;
    if (waited % REMINDER_MILLISECONDS === 1000) {
      onWait(`Waiting for transaction ${oldest} to end before loading`);
    }
    await pause(50);
  }
}

/** Locks the tables and takes a snapshot, in a transaction that it leaves open. */
export async function openSnapshot(
  connection: Connection,
  oids: readonly number[],
  onWait: (message: string) => void,
): Promise<OpenSnapshot> {
  // While we queue for one lock, we hold up the DDL that waits for those that we have.
  await connection.query(`SET lock_timeout = '2s'; ${TEXT_SETTINGS}`);
  // This bounds the locks until the watchdog takes over.
  await connection.query("SET idle_in_transaction_session_timeout = '10s'");
  const reminder = new Reminder(0);
  const mayPass = (error: unknown): boolean =>
    error instanceof TablesChanged || PASSING_STATES.test(sqlStateOf(error));
  const attempt = async (): Promise<OpenSnapshot> => {
    try {
      return await lockAndSnapshot(connection, `{${oids}}`);
    } catch (error) {
      if (!mayPass(error)) throw explained(error);
      await connection.query("ROLLBACK");
      throw error;
    }
  };
  const onRetry = (error: unknown): void => {
    if (!(error instanceof ServerError) || !reminder.take()) return;
    onWait(`Cannot lock the tables yet: ${error.message}`);
  };
  return await retry(attempt, { firstMilliseconds: 100, mayPass, onRetry });
}

/** A table was renamed or rewritten while the locks were being taken. */
class TablesChanged extends Error {}

/** Locks come first: a table that is rewritten or truncated after the snapshot reads as empty. */
async function lockAndSnapshot(connection: Connection, oids: string): Promise<OpenSnapshot> {
  const before = await describe(connection, oids);
  const named = (kind: string): string[] =>
    [...before.values()]
      .filter((table) => table.kind === kind && table.isPopulated)
      .map(({ name }) => name);
  await connection.query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
  if (named("r").length > 0) {
    await connection.query(`LOCK ONLY ${named("r").join(", ONLY ")} IN ACCESS SHARE MODE`);
  }
  const [[text]] = await connection.query("SELECT pg_current_snapshot()");
  const [[lsn]] = await connection.query("SELECT pg_current_wal_insert_lsn()");
  // A materialized view can be locked only by reading it, so its file is checked afterwards.
  for (const name of named("m")) await connection.query(`SELECT FROM ${name} LIMIT 0`);
  const tables = await describe(connection, oids);
  const [[isMoved]] = await connection.query(
    `SELECT bool_or(relfilenode IS DISTINCT FROM pg_relation_filenode(oid)) FROM pg_class WHERE oid = ANY ($1)`,
    [oids],
  );
  const isSame = [...tables].every(([oid, { name, isPopulated }]) =>
    before.get(oid)?.name === name && before.get(oid)?.isPopulated === isPopulated
  );
  if (!isSame || isMoved === "t") throw new TablesChanged();
  return { ...parseSnapshot(text!), lsn: lsnColumn(lsn), tables };
}

async function describe(connection: Connection, oids: string): Promise<Map<number, SourceTable>> {
  const rows = await connection.query(
    `SELECT c.oid, quote_ident(nspname) || '.' || quote_ident(relname), relkind, relispopulated
     FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ANY ($1) AND relpersistence = 'p'`,
    [oids],
  );
  return new Map(rows.map(([oid, name, kind, isPopulated]) => [
    Number(oid),
    {
      name: name!,
      kind: kind!,
      isPopulated: isPopulated === "t",
    },
  ]));
}

/**
 * A table's name as it is now, since no lock of ours stops a schema from being renamed. A query that
 * has the condition fails if the name has gone to another table by then.
 */
export async function locate(
  connection: Connection,
  oid: number,
): Promise<{ name: string; condition: string }> {
  // A session hears of other sessions' DDL only when it takes a lock that it does not hold.
  await connection.query("SAVEPOINT s; LOCK pg_am IN ACCESS SHARE MODE; ROLLBACK TO s; RELEASE s");
  const [[name]] = await connection.query(
    `SELECT identity FROM pg_identify_object('pg_class'::regclass, ${oid}, 0)`,
  );
  const isSame = `${quoteLiteral(name!)}::regclass::oid = '${oid}'`;
  return { name: name!, condition: `1 / (${isSame})::int = 1` };
}

/** With several hosts in the connection string, this session may have reached another than the stream. */
export async function requireFollowed(
  connection: Connection,
  systemId: bigint,
  database: number,
): Promise<void> {
  const [[found]] = await connection.query(
    `SELECT system_identifier || '/' || oid FROM pg_control_system(), pg_database WHERE datname = current_database()`,
  );
  const expected = `${BigInt.asIntN(64, systemId)}/${database}`;
  if (found !== expected) throw badReply(`the system and database ${expected}`, found);
}

/** Gives the server's refusals the remedies of a load. */
export function explained(error: unknown): unknown {
  const state = sqlStateOf(error);
  const remedy = state === "42501"
    ? "Grant this role SELECT on the table and USAGE on its schema, or pg_read_all_data. " +
      "A table with row security needs BYPASSRLS"
    : state === "53200"
    ? "Raise max_locks_per_transaction, or choose fewer tables at first and add the others later"
    : RENAMED_STATES.test(state)
    ? "A schema was renamed just as its table was to be copied. Run again"
    : undefined;
  return remedy
    ? new WalsieveError("SOURCE_REFUSED", (error as Error).message, remedy, {}, { cause: error })
    : error;
}

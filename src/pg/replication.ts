// The commands of the physical replication protocol, for a connection that was opened with
// `replication: "physical"`.

import { WalsieveError } from "../base/errors.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import { historyName } from "../wal/segment_name.ts";
import type { Connection } from "./connection.ts";
import { quoteIdentifier } from "./quote.ts";
import { badReply, lsnColumn, numberColumn } from "./reply.ts";
import { decodeRow } from "./session.ts";
import { WalStream } from "./wal_stream.ts";
import { connectionLost } from "./wire.ts";

export type { WalChunk, WalStream } from "./wal_stream.ts";

/** The reply to IDENTIFY_SYSTEM. */
export interface SystemIdentity {
  /** The cluster's identifier, as in `pg_control` and at the start of each segment. */
  readonly systemId: bigint;
  readonly timeline: number;
  /** How far the server has flushed its WAL. */
  readonly lsn: Lsn;
}

export interface SlotState {
  /** The oldest WAL that the slot keeps. Undefined if it keeps none, or has been invalidated. */
  readonly restartLsn?: Lsn;
}

/** Where and how to stream. */
export interface ReplicationOptions {
  /** The first byte wanted. It need not start a record, a page or a segment. */
  lsn: Lsn;
  timeline: number;
  slot?: string;
  /** Where the slot moves at once. By default it stays where it is. */
  slotLsn?: Lsn;
  /** How long a pull waits on a server that does not even answer a ping. The default is 60 s. */
  silenceMilliseconds?: number;
}

/** IDENTIFY_SYSTEM. */
export async function identifySystem(connection: Connection): Promise<SystemIdentity> {
  const [[systemId, timeline, lsn] = []] = await connection.query("IDENTIFY_SYSTEM");
  if (!systemId || !/^\d+$/.test(systemId)) throw badReply("a system identifier", systemId);
  return { systemId: BigInt(systemId), timeline: numberColumn(timeline), lsn: lsnColumn(lsn) };
}

/** SHOW. The value comes with its unit, as in `16MB`. */
export async function show(connection: Connection, name: string): Promise<string> {
  const [[value] = []] = await connection.query(`SHOW ${quoteIdentifier(name)}`);
  if (typeof value !== "string") throw badReply(`the value of ${name}`, value);
  return value;
}

/** TIMELINE_HISTORY: a history file, byte for byte. Timeline 1 has none. */
export async function timelineHistory(
  connection: Connection,
  timeline: number,
): Promise<{ fileName: string; content: Uint8Array }> {
  const [[name = null, content] = []] = await connection.queryRaw(`TIMELINE_HISTORY ${timeline}`);
  const fileName = historyName(timeline);
  const [found] = decodeRow([name]);
  if (found !== fileName || !content) throw badReply(fileName, found);
  return { fileName, content };
}

/**
 * CREATE_REPLICATION_SLOT: a physical slot that keeps WAL from the last checkpoint's start on. The
 * server drops a temporary slot when the session ends, and also when any command in it fails.
 */
export async function createReplicationSlot(
  connection: Connection,
  name: string,
  { temporary = false }: { temporary?: boolean } = {},
): Promise<void> {
  const kind = temporary ? "TEMPORARY PHYSICAL" : "PHYSICAL";
  await connection.query(`CREATE_REPLICATION_SLOT ${quoteSlot(name)} ${kind} (RESERVE_WAL)`);
}

/** READ_REPLICATION_SLOT. Returns undefined if there is no such slot. */
export async function readReplicationSlot(
  connection: Connection,
  name: string,
): Promise<SlotState | undefined> {
  const [[kind, lsn] = []] = await connection.query(
    `READ_REPLICATION_SLOT ${quoteSlot(name)}`,
  );
  if (kind === null) return undefined;
  return lsn === null ? {} : { restartLsn: lsnColumn(lsn) };
}

/** DROP_REPLICATION_SLOT. It fails if the slot is in use. */
export async function dropReplicationSlot(connection: Connection, name: string): Promise<void> {
  await connection.query(`DROP_REPLICATION_SLOT ${quoteSlot(name)}`);
}

/**
 * START_REPLICATION. The connection takes no other command until the stream has ended.
 *
 * @example
 * ```ts ignore
 * const stream = await startReplication(connection, { lsn, timeline, slot: "walsieve" });
 * for await (const { lsn, bytes } of stream) {
 *   await store(lsn, bytes);
 *   stream.moveSlot(lsn + BigInt(bytes.length));
 * }
 * ```
 */
export async function startReplication(
  connection: Connection,
  { lsn, timeline, slot, slotLsn = 0n, silenceMilliseconds = 60_000 }: ReplicationOptions,
): Promise<WalStream> {
  const slotClause = slot === undefined ? "" : `SLOT ${quoteSlot(slot)} `;
  const startAt = (start: Lsn): string =>
    `START_REPLICATION ${slotClause}PHYSICAL ${formatLsn(start)} TIMELINE ${timeline}`;
  const { session, release } = await connection.borrow();
  const requireSlot = async (): Promise<void> => {
    if (slot === undefined) return;
    // The server ends the session of a slot that it invalidates, but only if the slot is active.
    session.frontend.query(`READ_REPLICATION_SLOT ${quoteSlot(slot)}`);
    const { rows: [[, restartLsn] = []] } = await session.readRows(decodeRow);
    if (restartLsn) return;
    throw session.wire.fail(connectionLost(`slot ${slot} has been dropped or invalidated`));
  };
  const stream = new WalStream(session, release, { startAt, requireSlot }, lsn);
  stream.moveSlot(slotLsn);
  await stream.open(silenceMilliseconds);
  return stream;
}

function quoteSlot(name: string): string {
  return quoteIdentifier(checkSlotName(name));
}

/** The server would cut a long name short, and so confuse two slots. */
export function checkSlotName(name: string): string {
  if (/^[a-z0-9_]{1,63}$/.test(name)) return name;
  throw new WalsieveError(
    "USAGE",
    `${JSON.stringify(name)} cannot name a replication slot`,
    "Use 1 to 63 lower-case letters, digits and underscores",
  );
}

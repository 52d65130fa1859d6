// Asks a server about a state, on a connection of its own.

import { WalsieveError, type WarningHandler } from "../base/errors.ts";
import { within } from "../base/waiting.ts";
import { connect, type Connection } from "../pg/connection.ts";
import { identifySystem, readReplicationSlot } from "../pg/replication.ts";
import { findSegment, type WalPlaces } from "./retained_wal.ts";
import { fetchHistory } from "./server_history.ts";
import type { Lsn } from "../wal/lsn.ts";

/** What a state needs of its server. */
export interface Claim {
  readonly systemId: bigint;
  readonly slot?: string;
  /** Where its next run would start to read. */
  readonly restartLsn?: Lsn;
}

export interface AskOptions {
  readonly archive?: WalPlaces["archive"];
  /** Looks for the restart point's WAL even if the slot's position says that it is kept. */
  readonly alwaysChecksWal?: boolean;
  readonly onWarning?: WarningHandler;
}

export interface ServerAnswer {
  /** The end of its WAL. */
  readonly lsn: Lsn;
  /** Undefined if the slot is missing or invalid. */
  readonly slotLsn?: Lsn;
  /** Whether the WAL at the restart point is neither there nor in the archive. */
  readonly isRestartLost: boolean;
}

const ASK_MILLISECONDS = 3000;

/** Returns undefined unless the state's own cluster answers promptly. */
export function askServer(
  conninfo: string,
  claim: Claim,
  options: AskOptions = {},
): Promise<ServerAnswer | undefined> {
  const asking = connect(conninfo, { replication: "physical" })
    .then((connection) => ask(connection, claim, options).finally(() => connection.close()))
    .catch((error) => {
      if (!(error instanceof WalsieveError)) throw error;
      options.onWarning?.(error);
      return undefined;
    });
  return within(ASK_MILLISECONDS, asking);
}

async function ask(
  connection: Connection,
  { systemId, slot, restartLsn }: Claim,
  { archive, alwaysChecksWal }: AskOptions,
): Promise<ServerAnswer | undefined> {
  const server = await identifySystem(connection);
  if (server.systemId !== systemId) return undefined;
  const found = slot === undefined ? undefined : await readReplicationSlot(connection, slot);
  const answer = { lsn: server.lsn, slotLsn: found?.restartLsn, isRestartLost: false };
  if (restartLsn === undefined) return answer;
  if (!alwaysChecksWal && answer.slotLsn !== undefined && answer.slotLsn <= restartLsn) {
    return answer;
  }
  const { timelines } = await fetchHistory(connection, server.timeline);
  const place = await findSegment(
    { connection, serverLsn: server.lsn, timelines, archive },
    restartLsn,
  );
  return { ...answer, isRestartLost: place === "nowhere" };
}

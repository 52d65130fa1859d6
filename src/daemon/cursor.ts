// The cursor: all that a daemon must remember, in one file that is replaced whole.

import { type FrameFormat, readFrames, writeFrames } from "../archive/frame_file.ts";
import type { Stretch } from "../archive/timelines.ts";
import type { LedgerState } from "../load/ledger.ts";
import type { Mark } from "../source/continuity.ts";
import { formatLsn, type Lsn, parseLsn } from "../wal/lsn.ts";

export type DaemonName = "stream" | "shadow" | "filter";

/** It is first written before the slot is made, so that no slot is ever left without a record. */
export interface Cursor {
  readonly command: DaemonName;
  /** The options that a state folder is tied to. */
  readonly fixed: Readonly<Record<string, string | boolean>>;
  /** The last connection string, without passwords. */
  readonly source: string;
  readonly systemId: bigint;
  readonly slot?: string;
  /** Undefined until the mirror is seeded. */
  readonly progress?: Progress;
}

export interface Progress {
  /** The name that the followed database had at the start. */
  readonly database: string;
  /** All that the WAL before this gives is durable in the outputs. */
  readonly doneLsn: Lsn;
  /** A record shortly before that, and the line of history up to it. */
  readonly mark?: Mark;
  readonly stretches: readonly Stretch[];
  /** Newest first. A run starts at the first; the others serve if the source's history forks. */
  readonly points: readonly RestartPoint[];
  readonly outputs: Outputs;
}

/** A place from which the WAL can be read again. A saved mirror goes with it. */
export interface RestartPoint {
  readonly lsn: Lsn;
  /** By here, every transaction that was under way at `lsn` had ended. */
  readonly safeLsn: Lsn;
  /** How many points came before it. */
  readonly serial: number;
}

export interface Outputs {
  readonly changes?: ChangesOutput;
  /** With `isDue`, a load may have begun after this cursor. */
  readonly load?: LedgerState & { readonly copiesRows: boolean; readonly isDue: boolean };
  readonly segments?: { readonly doneLsn: Lsn };
  readonly shadow?: ShadowOutput;
  /** `reclaimLsn` is the last released record that can reclaim a value. */
  readonly toast?: { readonly reader: "sql" | "module"; readonly reclaimLsn: Lsn };
  /** `store` is in the names of the chunk store's tables. */
  readonly chunks?: { readonly store: string; readonly isCreated: boolean };
}

/** Absent until commits are being delivered. */
export interface ChangesOutput {
  /** The last commit that gave any output. */
  readonly lastCommitLsn?: Lsn;
  /** The destination's own. */
  readonly mark: unknown;
}

export interface LinesMark {
  readonly file?: FileMark;
  /** Whether the run stopped in good order, so that nothing was written after this cursor. */
  readonly isFinal: boolean;
}

/** How far a file of lines had come. */
export interface FileMark {
  readonly path: string;
  readonly inode: number;
  readonly size: number;
  /** The CRC-32C of the last bytes before that size. */
  readonly endCrc: number;
}

/** Absent until the shadow's files are all there. */
export interface ShadowOutput {
  /** Its WAL starts here. It has been given nothing from `releasedLsn` on. */
  readonly startLsn: Lsn;
  readonly releasedLsn: Lsn;
  /** It is of use once its replay is past this. */
  readonly consistentLsn: Lsn;
}

const FORMAT: FrameFormat = {
  name: "walsieve cursor",
  version: 1,
  code: "STATE_INVALID",
  remedy: "Restore the state folder from a backup, or start afresh with an empty one",
};

/** As JSON, with LSNs in PostgreSQL's notation. */
export function cursorText(cursor: Cursor): string {
  return JSON.stringify(
    cursor,
    (key, value) => typeof value !== "bigint" ? value : isLsn(key) ? formatLsn(value) : `${value}`,
  );
}

export function writeCursor(path: string, cursor: Cursor): Promise<void> {
  return writeFrames(path, FORMAT, [new TextEncoder().encode(cursorText(cursor))]);
}

export function readCursor(path: string): Cursor {
  return readFrames(path, FORMAT, (nextFrame) =>
    JSON.parse(
      new TextDecoder().decode(nextFrame()),
      (key, value) =>
        isLsn(key) ? BigInt(parseLsn(value)!) : key === "systemId" ? BigInt(value) : value,
    ));
}

function isLsn(key: string): boolean {
  return key === "lsn" || key.endsWith("Lsn");
}

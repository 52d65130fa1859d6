// The cursor: all that a daemon must remember, in one file that is replaced whole.

import { type FrameFormat, readFrames, writeFrames } from "../fs/frame_file.ts";
import {
  FLAG,
  INTEGER,
  listOf,
  LSN_TEXT,
  NUMBER,
  objectOf,
  oneOf,
  optional,
  pairOf,
  parseJson,
  TEXT,
  UINT32,
  UINT64_TEXT,
} from "../base/json_shape.ts";
import type { TimelineEntry } from "../archive/timelines.ts";
import type { KeepOptions } from "../catalog/data_catalogs.ts";
import type { OpenState } from "../decode/open_transactions.ts";
import type { LedgerState } from "../load/ledger.ts";
import type { FolderCopy } from "../destinations/shadow/folder_copies.ts";
import type { Address } from "../destinations/clickhouse/address.ts";
import type { Mark } from "../sources/continuity.ts";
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
  readonly timelines: readonly TimelineEntry[];
  /** Newest first. A run starts at the first; the others serve if the source's history forks. */
  readonly points: readonly RestartPoint[];
  readonly outputs: Outputs;
}

/** A place from which the WAL can be read again. A saved mirror goes with it. */
export interface RestartPoint {
  readonly lsn: Lsn;
  /** By here, every transaction that needs the WAL before `lsn` had ended. */
  readonly safeLsn: Lsn;
  /** How many points came before it. */
  readonly serial: number;
  /** The transactions that were open at `lsn`, and that a stream can take up from there. */
  readonly open?: readonly OpenState[];
}

export interface Outputs {
  readonly changes?: ChangesOutput;
  readonly pipe?: PipeOutput;
  /** With `isDue`, a load may have begun after this cursor. */
  readonly load?: LedgerState & { readonly copiesRows: boolean; readonly isDue: boolean };
  /** `keeps` is absent if version 0.1.0, which kept everything, wrote the last whole segment. */
  readonly segments?: { readonly doneLsn: Lsn; readonly keeps?: KeepOptions };
  readonly shadow?: ShadowOutput;
  /** `reclaimLsn` is the last released record that can reclaim a value. */
  readonly toast?: { readonly reader: "sql" | "module"; readonly reclaimLsn: Lsn };
  /** `store` is in the names of the chunk store's tables, and `address` is where they were last used. */
  readonly chunks?: {
    readonly store: string;
    readonly isCreated: boolean;
    readonly address: Address;
  };
}

/** Absent until commits are being delivered. */
export interface ChangesOutput {
  /** The last commit that gave any output. */
  readonly lastCommitLsn?: Lsn;
  /** The destination's own. */
  readonly mark: unknown;
  /** The entries of the list of chosen tables that have been checked against the catalog. */
  readonly accepted?: readonly string[];
}

export interface LinesMark {
  readonly file?: FileMark;
  /** Whether the run stopped in good order, so that nothing was written after this cursor. */
  readonly isFinal: boolean;
}

/** How far the lines on standard output have come. */
export interface PipeOutput {
  /** No commit from here on has given a line that counts as delivered. */
  readonly resumeLsn: Lsn;
  /** Reading the WAL again gives the same lines from here on. A load, for one, moves this forward. */
  readonly repeatableFromLsn: Lsn;
  /** The last commit that was printed. It can lie beyond `doneLsn`. */
  readonly printedLsn?: Lsn;
  /** The files that hold lines from before `doneLsn` which are not delivered. See kept_lines.ts. */
  readonly kept?: readonly KeptFile[];
}

export interface KeptFile {
  readonly serial: number;
  readonly size: number;
  /** The last commit in it. */
  readonly lastLsn: Lsn;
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
  /** Those in the released WAL that no restartpoint was known to have passed. */
  readonly copies?: readonly FolderCopy[];
  /** Absent in a cursor of version 0.1.0, whose shadow has statistics and large objects. */
  readonly keeps?: KeepOptions;
  /** While it still has files that it should not, the end of the WAL that may write to them. */
  readonly purgeAfterLsn?: Lsn;
}

const FORMAT: FrameFormat = {
  name: "walsieve cursor",
  version: 1,
  code: "STATE_INVALID",
  remedy: "Start afresh with `walsieve drop` and a new run. A stream needs --initial-load then",
};

const CUT = objectOf({
  xmin: UINT32,
  xmax: UINT32,
  running: listOf(UINT32),
  tables: listOf(UINT32),
  names: optional(listOf(TEXT)),
  untilLsn: LSN_TEXT,
});

const RESTART_POINT = objectOf({
  lsn: LSN_TEXT,
  safeLsn: LSN_TEXT,
  serial: INTEGER,
  open: optional(listOf(pairOf(UINT32, listOf(UINT32)))),
});

const FOLDER_COPY = objectOf({
  lsn: LSN_TEXT,
  database: UINT32,
  checkpointLsn: optional(LSN_TEXT),
  changeLsn: optional(LSN_TEXT),
});

/** The members of every destination's mark. */
const MARK = objectOf({
  file: optional(objectOf({ path: TEXT, inode: NUMBER, size: INTEGER, endCrc: INTEGER })),
  isFinal: optional(FLAG),
  serial: optional(INTEGER),
});

const KEEPS = optional(objectOf({ keepStatistics: FLAG, keepLargeObjects: FLAG }));

const OUTPUTS = objectOf({
  changes: optional(
    objectOf({ lastCommitLsn: optional(LSN_TEXT), mark: MARK, accepted: optional(listOf(TEXT)) }),
  ),
  pipe: optional(objectOf({
    resumeLsn: LSN_TEXT,
    repeatableFromLsn: LSN_TEXT,
    printedLsn: optional(LSN_TEXT),
    kept: optional(listOf(objectOf({ serial: INTEGER, size: INTEGER, lastLsn: LSN_TEXT }))),
  })),
  load: optional(objectOf({
    whole: listOf(pairOf(UINT32, TEXT)),
    cuts: listOf(CUT),
    loaded: optional(objectOf({ lsn: LSN_TEXT, timeline: UINT32 })),
    copiesRows: FLAG,
    isDue: FLAG,
  })),
  segments: optional(objectOf({ doneLsn: LSN_TEXT, keeps: KEEPS })),
  shadow: optional(objectOf({
    startLsn: LSN_TEXT,
    releasedLsn: LSN_TEXT,
    consistentLsn: LSN_TEXT,
    copies: optional(listOf(FOLDER_COPY)),
    keeps: KEEPS,
    purgeAfterLsn: optional(LSN_TEXT),
  })),
  toast: optional(objectOf({ reader: TEXT, reclaimLsn: LSN_TEXT })),
  chunks: optional(objectOf({ store: TEXT, isCreated: FLAG })),
});

const CURSOR = objectOf({
  command: oneOf("stream", "shadow", "filter"),
  fixed: objectOf({}),
  source: TEXT,
  systemId: UINT64_TEXT,
  slot: optional(TEXT),
  progress: optional(objectOf({
    database: TEXT,
    doneLsn: LSN_TEXT,
    mark: optional(objectOf({ lsn: LSN_TEXT, crc: INTEGER })),
    timelines: listOf(objectOf({ timeline: UINT32, fromLsn: LSN_TEXT })),
    points: listOf(RESTART_POINT, 1),
    outputs: OUTPUTS,
  })),
});

/** A cursor or a part of one as JSON, with LSNs in PostgreSQL's notation. */
export function cursorText(cursor: object): string {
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
    parseJson(
      nextFrame(),
      CURSOR,
      (key, value) =>
        isLsn(key) ? BigInt(parseLsn(value)!) : key === "systemId" ? BigInt(value) : value,
    ));
}

function isLsn(key: string): boolean {
  return key === "lsn" || key.endsWith("Lsn");
}

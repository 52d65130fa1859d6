// The cursor: all that a run with a state folder must remember, in one file that is replaced whole.

import { WalsieveError } from "../base/errors.ts";
import { checked, INTEGER, listOf, UINT32, UINT64, v } from "../base/json.ts";
import type { OpenState } from "../decode/open_transactions.ts";
import { type FrameFormat, readFrames, writeFrames } from "../fs/frame_file.ts";
import { formatLsn, type Lsn, parseLsn } from "../wal/lsn.ts";
import { upgradeVersion1 } from "./cursor_version_1.ts";

const FORMAT: FrameFormat = {
  name: "walsieve cursor",
  version: 2,
  code: "STATE_INVALID",
  remedy: "Start afresh with `walsieve drop` and a new run. A stream needs --initial-load then",
};

/** A member that is named `lsn`, or whose name ends in `Lsn`, is stored in PostgreSQL's notation. */
export const SAVED_LSN = v.bigint("Expected an LSN");

/** See `OpenState`. */
const OPEN_STATE = v.union([
  v.tuple([UINT32, listOf(UINT32), UINT32]),
  v.tuple([UINT32, listOf(UINT32)]),
]) as v.GenericSchema<unknown, OpenState>;

/** A place from which the WAL can be read again. A saved mirror goes with it. */
const RESTART_POINT = v.object({
  lsn: SAVED_LSN,
  /** By here, every transaction that needs the WAL before `lsn` had ended. */
  safeLsn: SAVED_LSN,
  /** If a run from here may need pages, the redo point from which on the WAL must be kept for them. */
  redoLsn: v.optional(SAVED_LSN),
  /** How many points came before it. */
  serial: INTEGER,
  /** Each transaction that was open at `lsn`, with the tables whose changes it had passed over. */
  open: v.optional(v.array(OPEN_STATE)),
});

const PROGRESS = v.object({
  /** The name that the followed database had at the start. */
  database: v.string(),
  /** All that the WAL before this gives is durable in the outputs. */
  doneLsn: SAVED_LSN,
  /** A record shortly before that, by which the source's WAL is known to be the same. */
  mark: v.optional(v.object({ lsn: SAVED_LSN, crc: INTEGER })),
  /** The timelines that lead up to `doneLsn`. */
  timelines: v.array(v.object({ timeline: UINT32, fromLsn: SAVED_LSN })),
  /** Newest first. A run starts at the first, and the others serve if the source's history forks. */
  points: v.pipe(v.array(RESTART_POINT), v.minLength(1)),
  /** Each stage's {@link SavedOutput}, by name. */
  outputs: v.record(v.string(), v.unknown()),
});

/** It is first written before the slot is made, so that no slot is ever left without a record. */
const CURSOR = v.object({
  /** `follow` is the library's. */
  command: v.picklist(["stream", "shadow", "filter", "follow"]),
  /** The options that a state folder is tied to. One that is not listed must not be given. */
  fixed: v.record(v.string(), v.union([v.string(), v.boolean()])),
  /** `files` are those that each call of `filter --state` names. */
  sourceKind: v.picklist(["server", "archive", "files"]),
  /** The last connection string, without passwords, or else the archive's folder. */
  source: v.string(),
  systemId: UINT64,
  slot: v.optional(v.string()),
  /** Only if the source is an archive. */
  archive: v.optional(v.object({
    /** Where the first run's catalog was taken. */
    catalog: v.object({
      lsn: SAVED_LSN,
      previousLsn: v.optional(SAVED_LSN),
      timeline: v.optional(UINT32),
    }),
    /** Where the WAL of the transactions starts that were open then. */
    neededFromLsn: SAVED_LSN,
    database: UINT32,
    segmentBytes: UINT32,
  })),
  /** Absent until the mirror is seeded. */
  progress: v.optional(PROGRESS),
});

export type RestartPoint = v.InferOutput<typeof RESTART_POINT>;
export type Progress = v.InferOutput<typeof PROGRESS>;
export type Outputs = Progress["outputs"];
export type Cursor = v.InferOutput<typeof CURSOR>;

/** The earliest WAL that the next run may read. */
export function restartLsnOf({ points: [{ lsn, redoLsn }] }: Progress): Lsn {
  return redoLsn ?? lsn;
}

/** What the cursor keeps for one stage or destination, which brings its own schema. */
export class SavedOutput<Value> {
  constructor(readonly name: string, readonly schema: v.GenericSchema<unknown, Value>) {}

  /** Undefined if the cursor has nothing of this name. */
  in(progress: Progress | undefined): Value | undefined {
    const saved = progress?.outputs[this.name];
    if (saved === undefined) return undefined;
    try {
      return checked(this.schema, saved);
    } catch (error) {
      const found = `one whose ${this.name} is malformed (${(error as Error).message})`;
      throw new WalsieveError(FORMAT.code, `Expected a cursor, found ${found}`, FORMAT.remedy);
    }
  }

  /** For `Prepared.outputs`. */
  of(value: Value | undefined): Outputs {
    return { [this.name]: value };
  }
}

/** A cursor or a part of one as JSON. */
export function cursorText(cursor: object): string {
  return JSON.stringify(cursor, (key, value) => {
    if (typeof value !== "bigint") return value;
    return isLsn(key) ? formatLsn(value) : `${value}`;
  });
}

export function writeCursor(path: string, cursor: Cursor): Promise<void> {
  return writeFrames(path, FORMAT, [new TextEncoder().encode(cursorText(cursor))]);
}

export function readCursor(path: string): Cursor {
  return readFrames(path, FORMAT, (nextFrame, version) => {
    const saved = JSON.parse(
      new TextDecoder().decode(nextFrame()),
      (key, value) => isLsn(key) && typeof value === "string" ? parseLsn(value) ?? value : value,
    );
    return checked(CURSOR, version === 1 ? upgradeVersion1(saved) : saved);
  });
}

function isLsn(key: string): boolean {
  return key === "lsn" || key.endsWith("Lsn");
}

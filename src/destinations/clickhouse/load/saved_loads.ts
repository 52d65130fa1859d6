// What the state folder keeps of one database's loads: the tables that are set aside, and the ranges that
// have been copied. The file is replaced whenever that changes, whatever the cursor does.

import { listOf, LSN_TEXT, parseJson, UINT32, v } from "../../../base/json.ts";
import { exists } from "../../../fs/files.ts";
import { type FrameFormat, jsonFrame, readFrames, writeFrames } from "../../../fs/frame_file.ts";

const RANGES = listOf(v.pipe(v.tuple([UINT32, UINT32]), v.readonly()));

const SAVED_TASK = v.object({
  /** That of the load in the journal. Another load's ranges count for nothing. */
  id: v.string(),
  chunks: RANGES,
  rows: RANGES,
  rowCount: v.number(),
  /** No range has a commit from beyond this. */
  endLsn: LSN_TEXT,
});

/** Why a table is set aside. Only a fault has a code. */
const REASON = v.object({ message: v.string(), code: v.optional(v.string()), time: v.string() });

const CONTENTS = v.object({
  /** Whether a load may have an insert on its way. */
  isLoading: v.boolean(),
  /** By the OID of a root. */
  aside: v.record(v.string(), REASON),
  /** By the OID of a table with storage. */
  tasks: v.record(v.string(), SAVED_TASK),
  /** By the OID of a root, the LSN up to which it may have an outdated row. See refetch.ts. */
  stale: v.optional(v.record(v.string(), LSN_TEXT)),
  /** Where the stream was when it was first given a backup. The loads up to there read that. */
  backupLsn: v.optional(LSN_TEXT),
});

const FORMAT: FrameFormat = {
  name: "walsieve loads",
  version: 1,
  code: "STATE_INVALID",
  remedy: "Start afresh with `walsieve drop` and a new run",
};

export type SavedTask = v.InferOutput<typeof SAVED_TASK>;
export type Reason = v.InferOutput<typeof REASON>;

export class SavedLoads {
  isLoading: boolean;
  backupLsn: string | undefined;
  readonly aside: Map<number, Reason>;
  readonly tasks: Map<number, SavedTask>;
  readonly stale: Map<number, string>;
  readonly #path: string;
  #writing: Promise<void> = Promise.resolve();
  /** The write that has yet to begin. It will have every change that is made until then. */
  #next: Promise<void> | undefined;

  /** @param resumes False for a new stream, which has no use for what an earlier one left. */
  constructor(folder: string, database: number, resumes: boolean) {
    const path = this.#path = `${folder}/own-loads-${database}`;
    const { isLoading, aside, tasks, stale = {}, backupLsn } = resumes && exists(path)
      ? readFrames(path, FORMAT, (nextFrame) => parseJson(nextFrame(), CONTENTS))
      : { isLoading: false, aside: {}, tasks: {} };
    this.isLoading = isLoading;
    this.backupLsn = backupLsn;
    this.aside = byOid(aside);
    this.tasks = byOid(tasks);
    this.stale = byOid(stale);
  }

  /** Resolves once the writes that have been asked for are durable. */
  get written(): Promise<void> {
    return this.#writing;
  }

  async noteLoading(isLoading: boolean): Promise<void> {
    if (isLoading === this.isLoading) return;
    this.isLoading = isLoading;
    await this.save();
  }

  /** Resolves once all of it is durable as it is now. */
  save(): Promise<void> {
    return this.#next ??= this.#writing = this.#writing.then(() => {
      this.#next = undefined;
      const [aside, tasks] = [Object.fromEntries(this.aside), Object.fromEntries(this.tasks)];
      return writeFrames(this.#path, FORMAT, [
        jsonFrame({
          isLoading: this.isLoading,
          aside,
          tasks,
          backupLsn: this.backupLsn,
          stale: Object.fromEntries(this.stale),
        }),
      ]);
    });
  }
}

function byOid<Value>(record: Record<string, Value>): Map<number, Value> {
  return new Map(Object.entries(record).map(([oid, value]) => [Number(oid), value]));
}

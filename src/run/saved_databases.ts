// What the cursor keeps for a state that follows several databases: a list, with the outputs of each.

import { listOf, UINT32, v } from "../base/json.ts";
import { type Cursor, type Progress, SAVED_LSN, SavedOutput } from "./cursor.ts";

const DATABASE = v.object({
  oid: UINT32,
  /** The name that it had when it was added. Its output keeps that name. */
  name: v.string(),
  /** Why it is no longer followed. It stays listed so that `walsieve drop` can clean up after it. */
  ended: v.optional(v.picklist(["dropped", "left out"])),
  /** Where it was added to a running stream, or found dropped. No run can go back before that. */
  changedLsn: v.optional(SAVED_LSN),
  /** What `Progress.outputs` would be if the state followed this database alone. */
  outputs: v.record(v.string(), v.unknown()),
});

export type SavedDatabase = v.InferOutput<typeof DATABASE>;

export const SAVED_DATABASES = new SavedOutput("databases", listOf(DATABASE));

export interface StateDatabase extends Pick<SavedDatabase, "name" | "ended"> {
  /** A state for one database has this in its mirror instead. */
  readonly oid?: number;
  readonly progress: Progress;
}

/** Whether a state was made for several databases. It stays so, however few are left. */
export function isForSeveral(cursor: Pick<Cursor, "fixed"> | undefined): boolean {
  return cursor?.fixed.databases === true;
}

/** The databases of any state, each with the cursor as its own stages see it. */
export function databasesOf(progress: Progress | undefined): StateDatabase[] {
  if (!progress) return [];
  const saved = SAVED_DATABASES.in(progress);
  return saved?.map((each) => ({ ...each, progress: progressOf(progress, each) })) ??
    [{ name: progress.database, progress }];
}

export function progressOf(whole: Progress, { oid, name, outputs }: SavedDatabase): Progress {
  const points = whole.points.map((point) => ({
    ...point,
    open: point.open?.filter(([, , database]) => database === oid),
  }));
  return { ...whole, database: name, points, outputs };
}

/** Whether any stage has saved anything. */
export function hasOutput(progress: Progress | undefined): boolean {
  return databasesOf(progress).some(({ progress: { outputs } }) =>
    Object.values(outputs).some((output) => output !== undefined)
  );
}

// Reads a state folder's catalog without its lock, while a run may be using it.

import { retry } from "../base/retry.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { readSnapshot } from "../seed/snapshot.ts";
import type { Progress } from "./cursor.ts";
import { cursorIn, mirrorName, noState } from "./state_folder.ts";

/** The cursor, and the catalog at its newest restart point. */
export function savedCatalog(folder: string): Promise<{ progress: Progress; mirror: Mirror }> {
  const read = (): Promise<{ progress: Progress; mirror: Mirror }> => {
    const progress = cursorIn(folder)?.progress;
    if (!progress) throw noState(folder);
    const mirror = readSnapshot(`${folder}/${mirrorName(progress.points[0].lsn)}`);
    return Promise.resolve({ progress, mirror });
  };
  // The run may have moved on and removed that catalog.
  return retry(read, { firstMilliseconds: 50, mayPass: (_, attempt) => attempt < 3 });
}

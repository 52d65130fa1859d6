// The last commit that the user's code has acknowledged, in a file of its own in the state folder.
//
// The cursor moves only between two batches of WAL, about once a second. This file is written at each
// acknowledgement, so that the next run can pass over exactly the commits that were acknowledged.

import { LSN, parseJson, v } from "../../base/json.ts";
import { disk } from "../../fs/disk.ts";
import { exists } from "../../fs/files.ts";
import { type FrameFormat, jsonFrame, readFrames, writeFrames } from "../../fs/frame_file.ts";
import { SAVED_CHANGES } from "../../run/saved_changes.ts";
import type { StateFolder } from "../../run/state_folder.ts";
import { formatLsn, type Lsn } from "../../wal/lsn.ts";

const FORMAT: FrameFormat = {
  name: "walsieve acknowledgement",
  version: 1,
  code: "STATE_INVALID",
  remedy: "Remove this file. Some acknowledged changes may then come again",
};

const SAVED = v.object({ commitLsn: LSN });

export function readAcknowledged({ path: folder, cursor }: StateFolder): Lsn | undefined {
  const path = `${folder}/own-acknowledged`;
  // A stream that has yet to begin can only have found the file of another.
  if (!SAVED_CHANGES.in(cursor?.progress)) disk.remove(path);
  if (!exists(path)) return undefined;
  return readFrames(path, FORMAT, (nextFrame) => parseJson(nextFrame(), SAVED)).commitLsn;
}

export function writeAcknowledged(folder: string, commitLsn: Lsn): Promise<void> {
  const frame = jsonFrame({ commitLsn: formatLsn(commitLsn) });
  return writeFrames(`${folder}/own-acknowledged`, FORMAT, [frame]);
}

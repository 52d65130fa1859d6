// The options that a `stream` remembers, in the file `options` of its state folder.

import { type FrameFormat, jsonFrame, readFrames, writeFrames } from "../fs/frame_file.ts";
import { parseJson, v } from "../base/json.ts";
import { exists } from "../fs/files.ts";

/**
 * The arguments of each option, as they were given. The keys are like `--file` and `-o tables`, and a
 * switch has no arguments.
 */
export type SavedOptions = Readonly<Record<string, readonly string[]>>;

const OPTIONS = v.record(v.string(), v.array(v.string()));

const FORMAT: FrameFormat = {
  name: "walsieve options",
  version: 1,
  code: "STATE_INVALID",
  remedy: "Remove this file, and give every option again in the next run",
};

/** Undefined for a state that has never saved any. */
export function readOptionsFile(folder: string): SavedOptions | undefined {
  const path = `${folder}/options`;
  if (!exists(path)) return undefined;
  return readFrames(path, FORMAT, (nextFrame) => parseJson(nextFrame(), OPTIONS));
}

export function writeOptionsFile(folder: string, options: SavedOptions): Promise<void> {
  return writeFrames(`${folder}/options`, FORMAT, [jsonFrame(options)]);
}

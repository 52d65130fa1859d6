// How `walsieve reload` asks a daemon to load tables again: by a file in the state folder, which the
// daemon removes once it has taken the request on. A daemon that is not running finds it at its start.

import { listOf, parseJson, UINT32, v } from "../../../base/json.ts";
import { namesIn } from "../../../fs/files.ts";
import { type FrameFormat, jsonFrame, readFrames, writeFrames } from "../../../fs/frame_file.ts";

const REQUEST = v.object({ roots: listOf(UINT32), reason: v.string() });

const FORMAT: FrameFormat = {
  name: "walsieve reload request",
  version: 1,
  code: "STATE_INVALID",
  remedy: "Remove this file, and run `walsieve reload` again",
};

export type Request = v.InferOutput<typeof REQUEST> & { readonly path: string };

/**
 * Returns the path of the request.
 *
 * @param roots The OIDs of tables, or of the roots of their partitions.
 * @param reason Completes "It is loaded again, because".
 */
export async function requestReload(
  folder: string,
  database: number,
  roots: readonly number[],
  reason: string,
): Promise<string> {
  const path = `${folder}/own-reload-${database}-${crypto.randomUUID()}`;
  await writeFrames(path, FORMAT, [jsonFrame({ roots, reason })]);
  return path;
}

export function pendingRequests(folder: string, database: number): Request[] {
  const isRequest = new RegExp(`^own-reload-${database}-[0-9a-f-]{36}$`);
  return namesIn(folder).filter((name) => isRequest.test(name)).map((name) => {
    const path = `${folder}/${name}`;
    return { ...readFrames(path, FORMAT, (nextFrame) => parseJson(nextFrame(), REQUEST)), path };
  });
}

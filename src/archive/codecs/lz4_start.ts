// A short cut to the first pages of an lz4 file. Loading the whole decoder for a look at three headers
// would take a twentieth of the time of a long run.

import { viewOf } from "../../base/bytes.ts";
import { decodeLz4Block } from "../../wal/lz4.ts";

export const FRAME_MAGIC = 0x184d2204;
const FLAGS_AT = 4;
/** Version 1, with no checksums of blocks and no dictionary. */
const [FLAGS_MASK, USUAL_FLAGS] = [0xd3, 0x40];
export const CONTENT_SIZE = 0x08;
const SHORTEST_HEADER_BYTES = 7;
/** How far past the wanted bytes their last sequence may reach. */
const SLACK_BYTES = 32 * 1024;

export function startsFrame(bytes: Uint8Array): boolean {
  return bytes.length > SHORTEST_HEADER_BYTES && viewOf(bytes).getUint32(0, true) === FRAME_MAGIC;
}

/**
 * The first `limit` bytes of a frame's content, where the usual kind of frame has them in `head`, the
 * start of its file. Nothing vouches for them: a checksum comes only with the rest.
 */
export function lz4Start(head: Uint8Array, limit: number): Uint8Array | undefined {
  const blockAt = SHORTEST_HEADER_BYTES + (head[FLAGS_AT] & CONTENT_SIZE ? 8 : 0) + 4;
  if (head.length < blockAt || !startsFrame(head)) return undefined;
  // A negative size marks a block that is stored as it is.
  const blockBytes = viewOf(head).getInt32(blockAt - 4, true);
  if ((head[FLAGS_AT] & FLAGS_MASK) !== USUAL_FLAGS || blockBytes < 0) return undefined;
  const content = new Uint8Array(limit + SLACK_BYTES);
  const end = decodeLz4Block(head.subarray(blockAt, blockAt + blockBytes), content, 0);
  return Math.max(end, ~end) >= limit ? content.subarray(0, limit) : undefined;
}

import { concat } from "../base/bytes.ts";
import { readInput } from "./read_input.ts";

/** The first `limit` bytes of a file after decompression, or all of it if it is shorter. */
export async function readStart(path: string, limit: number, partial = false): Promise<Uint8Array> {
  const parts = [];
  let length = 0;
  for await (const chunk of readInput(path, { partial })) {
    parts.push(chunk.slice(0, limit - length));
    length += chunk.length;
    if (length >= limit) break;
  }
  return concat(parts);
}

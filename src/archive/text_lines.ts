import { Buffer } from "node:buffer";
import { read } from "../store/store.ts";

/** No list of a backup's files has a line nearly as long. A longer one is cut in pieces. */
const MAX_LINE_BYTES = 16 * 1024 * 1024;

/** A file's lines, in batches. Each byte is one character, since file names have no one encoding. */
export async function* linesOf(location: string): AsyncGenerator<string[]> {
  let rest = "";
  for await (const { buffer, byteOffset, length } of read(location)) {
    const lines = (rest + Buffer.from(buffer, byteOffset, length).toString("latin1")).split("\n");
    rest = lines.at(-1)!.length > MAX_LINE_BYTES ? "" : lines.pop()!;
    yield lines;
  }
  if (rest !== "") yield [rest];
}

import assert from "node:assert/strict";
import { read, sourcesIn } from "../support/sources.ts";

/** The ways to reach into a record: its main data, its header, its block data and its raw bytes. */
const BARE_READ = new RegExp(
  [
    /\.main(U\d+s?|Time|Slice|List|Locator|At|Start|Bytes)\b/,
    /\+ RecordHeader\./,
    /offsets\[[^\]]+\] *(\+|>>)/,
    /\+ (\w+\.)?imageBytes/,
    /\b(record|reader)\.(view\.get|data\[)/,
  ].map(({ source }) => source).join("|"),
);

function bareReadsIn(files: string[]) {
  return files.flatMap((file) =>
    read(file).split("\n").filter((line) => BARE_READ.test(line)).map((line) => `${file}: ${line}`)
  );
}

Deno.test("only src/wal reads a record at a bare offset", () => {
  assert(bareReadsIn(sourcesIn("src/wal/records")).length > 20);
  const files = [...sourcesIn("src"), ...sourcesIn("cli")];
  assert.deepEqual(bareReadsIn(files.filter((file) => !file.startsWith("src/wal/"))), []);
});

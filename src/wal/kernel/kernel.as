// The loops that run once for every record or byte, in AssemblyScript. `deno task kernel` compiles
// this folder into binary.ts. The same loops in JavaScript take two to three times as long.
//
// They only speed up the usual case. Whatever they pass over, and every error, is left to the
// TypeScript beside their callers. They trust the offsets that they are given, so a batch must be
// framed first.
//
// Deno checks the bounds of every access to memory, which costs three times what the access does. So
// the inner loops load whole words and take them apart.

export { foldChecksums } from "./checksums";
export { addPages } from "./framing";
export { writeEntries } from "./manifest";
export {
  BY_LENGTH,
  BY_LINK_BYTE,
  BY_LINK_IN_PAGE,
  CLASSES,
  CURSOR,
  DATA,
  DATA_BYTES,
  HEADERS,
  HEADERS_BYTES,
  INBOX,
  INBOX_BYTES,
  MANIFEST,
  MANIFEST_BYTES,
  MAX_RECORDS,
  NOTES,
  OFFSETS,
  OUTPUT,
  OUTPUT_BYTES,
  PHRASES,
  PHRASES_BYTES,
  POSITIONS,
  ROUTES,
  ROWS,
  TABLED_LENGTHS,
  TAIL,
  TAIL_BYTES,
  TOTALS,
  TOTALS_BYTES,
  TWINS,
} from "./memory";
export { beginOutput, clearOutput, writeRecords } from "./output";
export { beginRows, copyRuns } from "./rows";
export { sumRecords } from "./tally";
export { describeRecords, nextWithoutTwin, presumeRoutes } from "./twins";

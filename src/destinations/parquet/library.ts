// What hyparquet-writer does for us: Thrift headers and footers, and run-length levels. Its writer of
// whole files takes an object for each value, and its Snappy is JavaScript. Both are too slow.

import type { writeMetadata } from "npm:hyparquet-writer@0.17.0/src/metadata.js";
import { snappyCompress, snappyCompressor } from "npm:hysnappy@1.1.1";
import { LARGE_BYTES } from "../../base/large.ts";

export { ByteWriter as LibraryWriter } from "npm:hyparquet-writer@0.17.0/src/bytewriter.js";
export { writePageHeader } from "npm:hyparquet-writer@0.17.0/src/datapage.js";
export { writeRleBitPackedHybrid } from "npm:hyparquet-writer@0.17.0/src/encoding.js";
export { writeMetadata } from "npm:hyparquet-writer@0.17.0/src/metadata.js";

type FileMetadata = Parameters<typeof writeMetadata>[1];

export type SchemaElement = FileMetadata["schema"][number];
export type RowGroup = FileMetadata["row_groups"][number];
export type ColumnChunk = RowGroup["columns"][number];

const sharedCompressor = snappyCompressor();

/** WebAssembly never gives memory back, so a large page gets a compressor of its own. */
export function compress(bytes: Uint8Array): Uint8Array {
  return bytes.length < LARGE_BYTES ? sharedCompressor(bytes) : snappyCompress(bytes);
}

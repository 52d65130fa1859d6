// What hyparquet-writer does for us: Thrift headers and footers, and run-length levels. Its writer of
// whole files takes an object for each value, and its Snappy is JavaScript. Both are too slow.

import { ByteWriter as LibraryWriter } from "npm:hyparquet-writer@0.17.0/src/bytewriter.js";
import type { writeMetadata } from "npm:hyparquet-writer@0.17.0/src/metadata.js";
import { snappyCompressor } from "npm:hysnappy@1.1.1";

export { LibraryWriter };
export { writePageHeader } from "npm:hyparquet-writer@0.17.0/src/datapage.js";
export { writeRleBitPackedHybrid } from "npm:hyparquet-writer@0.17.0/src/encoding.js";
export { writeMetadata } from "npm:hyparquet-writer@0.17.0/src/metadata.js";

type FileMetadata = Parameters<typeof writeMetadata>[1];

export type SchemaElement = FileMetadata["schema"][number];
export type RowGroup = FileMetadata["row_groups"][number];
export type ColumnChunk = RowGroup["columns"][number];

const compressSlice = snappyCompressor();
/** The compressor copies its input into WebAssembly's memory, which never shrinks. */
const SLICE_BYTES = 2 ** 20;
/** Set in each byte of a varint but the last. */
const VARINT_GOES_ON = 0x80;

/**
 * Compresses the parts, end to end, as one Snappy block. A block is its length as a varint and then a
 * list of elements, which refer only to nearby earlier bytes. So the lists of several blocks can be joined.
 */
export function compress(parts: readonly Uint8Array[]): Uint8Array[] {
  const length = new LibraryWriter(8);
  length.appendVarInt(parts.reduce((sum, part) => sum + part.length, 0));
  const pieces: Uint8Array[] = [length.getBytes()];
  for (const part of parts) {
    for (let at = 0; at < part.length; at += SLICE_BYTES) {
      const block = compressSlice(part.subarray(at, at + SLICE_BYTES));
      pieces.push(block.subarray(block.findIndex((byte) => byte < VARINT_GOES_ON) + 1));
    }
  }
  return pieces;
}

// What hyparquet-writer does for us: Thrift headers and footers, run-length levels, and Snappy. Its
// writer of whole files takes an object for each value, and so is several times too slow.

import type { writeMetadata } from "npm:hyparquet-writer@0.17.0/src/metadata.js";

export { ByteWriter as LibraryWriter } from "npm:hyparquet-writer@0.17.0/src/bytewriter.js";
export { writePageHeader } from "npm:hyparquet-writer@0.17.0/src/datapage.js";
export { writeRleBitPackedHybrid } from "npm:hyparquet-writer@0.17.0/src/encoding.js";
export { writeMetadata } from "npm:hyparquet-writer@0.17.0/src/metadata.js";
export { snappyCompress } from "npm:hyparquet-writer@0.17.0/src/snappy.js";

type FileMetadata = Parameters<typeof writeMetadata>[1];

export type SchemaElement = FileMetadata["schema"][number];
export type RowGroup = FileMetadata["row_groups"][number];
export type ColumnChunk = RowGroup["columns"][number];

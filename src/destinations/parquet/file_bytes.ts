// Puts pages together as a Parquet file: row groups, and then the footer.

import { concat } from "../../base/bytes.ts";
import { allColumnsOf, type FileColumn, type FileHead } from "./layout.ts";
import {
  type ColumnChunk,
  LibraryWriter,
  type RowGroup,
  type SchemaElement,
  writeMetadata,
} from "./library.ts";
import type { Page, Pages } from "./pages.ts";
import { leafOf } from "./types.ts";

const MAGIC = new TextEncoder().encode("PAR1");
/** Before compression. A row group is in memory until it is whole. */
const ROW_GROUP_BYTES = 32 * 2 ** 20;
const WRITE_BYTES = 64 * 1024;

/** The bytes of a file, in pieces. */
export async function* fileBytes(
  head: FileHead,
  content: AsyncIterable<Pages>,
): AsyncGenerator<Uint8Array> {
  const columns = allColumnsOf(head);
  const rowGroups: RowGroup[] = [];
  let offset = MAGIC.length;
  yield MAGIC;
  for await (const group of inRowGroups(content)) {
    const chunks: ColumnChunk[] = [];
    for (const [index, column] of columns.entries()) {
      const pages = group.map((each) => each.pages[index]);
      chunks.push(describeChunk(column, pages, offset));
      offset += sumOf(pages, (page) => page.compressedBytes);
      yield* gathered(pages.flatMap((page) => page.pieces));
    }
    rowGroups.push({
      columns: chunks,
      num_rows: BigInt(sumOf(group, ({ rowCount }) => rowCount)),
      total_byte_size: BigInt(sumOf(group, uncompressedBytesOf)),
    });
  }
  yield footerOf(head, rowGroups);
  yield MAGIC;
}

async function* inRowGroups(content: AsyncIterable<Pages>): AsyncGenerator<Pages[]> {
  let group: Pages[] = [];
  for await (const pages of content) {
    if (pages.rowCount > 0) group.push(pages);
    if (sumOf(group, uncompressedBytesOf) < ROW_GROUP_BYTES) continue;
    yield group;
    group = [];
  }
  if (group.length > 0) yield group;
}

function describeChunk(
  { name, type }: FileColumn,
  pages: readonly Page[],
  offset: number,
): ColumnChunk {
  const stored = leafOf(type).type!;
  const total = (read: (page: Page) => number): bigint => BigInt(sumOf(pages, read));
  const bounds = pages.flatMap((page) => page.bounds ?? []).sort((a, b) => Number(a - b))
    // The library takes a number for a narrow integer, but would scale one for a decimal.
    .map((bound) => stored === "INT32" && type.kind !== "decimal" ? Number(bound) : bound);
  return {
    file_offset: BigInt(offset),
    meta_data: {
      type: stored,
      encodings: ["PLAIN", "RLE"],
      path_in_schema: type.isArray ? [name, "list", "element"] : [name],
      codec: "SNAPPY",
      num_values: total((page) => page.valueCount),
      total_uncompressed_size: total((page) => page.uncompressedBytes),
      total_compressed_size: total((page) => page.compressedBytes),
      data_page_offset: BigInt(offset),
      statistics: {
        null_count: total((page) => page.nullCount),
        min_value: bounds.at(0),
        max_value: bounds.at(-1),
      },
    },
  };
}

function footerOf(head: FileHead, rowGroups: RowGroup[]): Uint8Array {
  const columns = allColumnsOf(head);
  const out = new LibraryWriter();
  writeMetadata(out, {
    version: 1,
    created_by: "walsieve",
    schema: [{ name: "schema", num_children: columns.length }, ...columns.flatMap(elementsOf)],
    num_rows: rowGroups.reduce((sum, group) => sum + group.num_rows, 0n),
    row_groups: rowGroups,
    key_value_metadata: [{ key: "walsieve.key", value: JSON.stringify(head.key) }],
    metadata_length: 0,
  });
  return out.getBytes();
}

function elementsOf({ name, type }: FileColumn): SchemaElement[] {
  const leaf = { ...leafOf(type), repetition_type: "OPTIONAL" } as const;
  if (!type.isArray) return [{ name, ...leaf }];
  const list = { converted_type: "LIST", logical_type: { type: "LIST" } } as const;
  return [
    { name, repetition_type: "OPTIONAL", num_children: 1, ...list },
    { name: "list", repetition_type: "REPEATED", num_children: 1 },
    { name: "element", ...leaf },
  ];
}

/** Joins small pieces, since each piece costs a write. */
function* gathered(pieces: readonly Uint8Array[]): Generator<Uint8Array> {
  let waiting: Uint8Array[] = [];
  let size = 0;
  for (const piece of pieces) {
    waiting.push(piece);
    size += piece.length;
    if (size < WRITE_BYTES) continue;
    yield concat(waiting);
    [waiting, size] = [[], 0];
  }
  if (size > 0) yield concat(waiting);
}

function uncompressedBytesOf({ pages }: Pages): number {
  return sumOf(pages, (page) => page.uncompressedBytes);
}

function sumOf<Item>(items: readonly Item[], read: (item: Item) => number): number {
  return items.reduce((sum, item) => sum + read(item), 0);
}

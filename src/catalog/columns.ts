// Reads rows of `pg_attribute`.

import { viewOf } from "../base/bytes.ts";
import type { Layout } from "../wal/layouts.ts";
import { HEAP_HEADER_BYTES } from "../wal/records/heap.ts";
import {
  type AttributeLayout,
  AttributeLocator,
  COMPRESSED,
  dataOffsetOf,
  PLAIN,
} from "../heap/tuple.ts";
import { inflateDatum, varlenaEnd } from "../heap/varlena.ts";
import { inconsistent } from "./heap.ts";
import type { Row } from "./row_page.ts";
import { charAt, nameAt, oidAt } from "./rows.ts";
import type { Column, DataType } from "./shape.ts";

const ALIGNMENTS: Readonly<Record<string, number>> = { c: 1, s: 2, i: 4, d: 8 };
const GENERATED: Readonly<Record<string, Column["generated"]>> = { s: "stored", v: "virtual" };

/** Where the element starts in a one-element array without NULLs, after its varlena header. */
const ONLY_ELEMENT_OFFSET = 20;

/** Turns `typalign` or `attalign` into bytes. */
export function alignmentAt(row: Row, offset: number): number {
  return ALIGNMENTS[charAt(row, offset)] ?? 1;
}

/** Makes a relation's columns from its rows of `pg_attribute`. */
export function readColumns(
  rows: Row[],
  layout: Layout,
  typeOf: (oid: number) => DataType,
): Column[] {
  const { attlen, atttypmod, attalign, attnotnull } = layout.pgAttribute;
  const numberOf = ({ data }: Row): number => data.getInt16(attlen + 2, true);
  return rows.toSorted((a, b) => numberOf(a) - numberOf(b)).map((row, index) => {
    if (numberOf(row) !== index + 1) {
      throw inconsistent(`relation ${oidAt(row, 0)} lacks column ${index + 1}`);
    }
    const flag = (offset: number): boolean => row.data.getUint8(attnotnull + offset) !== 0;
    const length = row.data.getInt16(attlen, true);
    const isDropped = flag(5);
    return {
      name: nameAt(row, 4),
      length,
      alignment: alignmentAt(row, attalign),
      type: isDropped ? undefined : typeOf(oidAt(row, 68)),
      typeModifier: row.data.getInt32(atttypmod, true),
      notNull: flag(0),
      generated: GENERATED[charAt(row, attnotnull + 4)] ?? "no",
      missingValue: flag(2) && !isDropped ? readMissingValue(row, layout, length) : undefined,
    };
  });
}

/** `attmissingval` is the last column: an array of one element, compressed if it is long. */
function readMissingValue({ tuple }: Row, layout: Layout, length: number): Uint8Array | undefined {
  const { fixedBytes, nullableStatTarget, columnCount } = layout.pgAttribute;
  const varlena = (alignment: number): AttributeLayout => ({ length: -1, alignment });
  const nullable = [
    ...nullableStatTarget ? [{ length: 2, alignment: 2 }] : [],
    varlena(layout.pgAttribute.aclAlignment),
    varlena(4),
    varlena(4),
    varlena(8),
  ];
  // The fixed columns count as one, with one bit of the null bitmap.
  const fixedCount = columnCount - nullable.length;
  const hasNulls = (tuple[2] & 1) !== 0;
  const isPresent = (column: number): number =>
    hasNulls ? tuple[HEAP_HEADER_BYTES + (column >> 3)] >> (column & 7) & 1 : 1;
  const bytes = tuple.slice();
  bytes[0] = nullable.reduce((bits, _, i) => bits | isPresent(fixedCount + i) << (i + 1), 1);
  const locator = new AttributeLocator([{ length: fixedBytes, alignment: 1 }, ...nullable]);
  locator.locateInData(bytes, 0, nullable.length + 1, dataOffsetOf(tuple), tuple.length);
  const [state, start, end] = [locator.states, locator.starts, locator.ends]
    .map((results) => results[nullable.length]);
  if (state !== PLAIN && state !== COMPRESSED) return undefined;
  const array = state === PLAIN ? bytes.subarray(start, end) : inflateDatum(bytes, start, end);
  if (array.length <= ONLY_ELEMENT_OFFSET || viewOf(array).getInt32(4, true) !== 0) {
    return undefined;
  }
  const elementEnd = length > 0
    ? ONLY_ELEMENT_OFFSET + length
    : varlenaEnd(array, ONLY_ELEMENT_OFFSET, array.length);
  return array.slice(ONLY_ELEMENT_OFFSET, elementEnd);
}

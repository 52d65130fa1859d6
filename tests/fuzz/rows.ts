// The corpus as single rows and single values.

import type { Column, TableShape } from "../../src/catalog/shape.ts";
import { StoredBatch } from "../../src/decode/change_batch.ts";
import { Action, EntryCursor } from "../../src/decode/entry.ts";
import { RowEncoder } from "../../src/destinations/clickhouse/encoder.ts";
import { hasValues } from "../../src/schema/columns.ts";
import type { Target } from "../../src/destinations/clickhouse/target.ts";
import { columnTypeOf } from "../../src/destinations/clickhouse/types.ts";
import { Version } from "../../src/destinations/clickhouse/version.ts";
import { ByteWriter } from "../../src/base/byte_writer.ts";
import { concat, viewOf } from "../../src/base/bytes.ts";
import { AttributeLocator, COMPRESSED, PLAIN } from "../../src/heap/tuple.ts";
import { inflateDatum } from "../../src/heap/varlena.ts";
import { words } from "../support/wal_builder.ts";
import { decoded, freshMirror, WAL } from "./corpus.ts";

export interface Row {
  readonly shape: TableShape;
  readonly action: number;
  readonly newTuple: Uint8Array;
  readonly oldTuple: Uint8Array;
  /** Its out-of-line values, as an entry has them. */
  readonly values: Uint8Array;
}

/** As of the end of the WAL. */
export const MIRROR = freshMirror();
const BATCHES = decoded(WAL, MIRROR);

export const ROWS = BATCHES.flatMap((batch) => {
  const rows: Row[] = [];
  for (const cursor = batch.entries(new EntryCursor()); cursor.next();) {
    const { action, bytes, newStart, oldStart, oldEnd, nextStart } = cursor;
    if (action > Action.delete) continue;
    rows.push({
      shape: batch.tables[cursor.table].shape,
      action,
      newTuple: bytes.slice(newStart, oldStart),
      oldTuple: bytes.slice(oldStart, oldEnd),
      values: bytes.slice(oldEnd + (-oldEnd & 3), nextStart),
    });
  }
  return rows;
});

const nameOf = ({ name }: { name: Uint8Array }) => new TextDecoder().decode(name);

/** By `table.column`, a space and the type's OID. */
export const VALUES = Map.groupBy(
  ROWS.filter(({ action }) => action === Action.insert).flatMap(({ shape, newTuple }) => {
    const locator = new AttributeLocator(shape.columns);
    locator.locate(newTuple, 0, newTuple.length);
    return shape.columns.flatMap((column, index) => {
      const state = locator.states[index];
      if (!column.type || (state !== PLAIN && state !== COMPRESSED)) return [];
      const stored = newTuple.slice(locator.starts[index], locator.ends[index]);
      const payload = state === PLAIN ? stored : inflateDatum(stored, 0, stored.length);
      return [{ shape, column, payload }];
    });
  }),
  ({ shape, column }) => `${nameOf(shape)}.${nameOf(column)} ${column.type!.oid}`,
);

/** A transaction of one change, with `filler` in every byte that is none of its own. */
export function batchOf({ shape, action, newTuple, oldTuple, values }: Row, filler = 0) {
  const fill = (length: number) => new Uint8Array(length).fill(filler);
  const body = concat([newTuple, oldTuple, fill(-(newTuple.length + oldTuple.length) & 3), values]);
  const length = 28 + body.length;
  const head = words(length, action, 0, newTuple.length, oldTuple.length, 0, 0);
  const bytes = concat([head, body, fill(64)]);
  const block = { bytes, view: viewOf(bytes), length };
  return new StoredBatch({ ...BATCHES[0], tables: [{ shape, hasRows: true }] }, true, true, block);
}

/** An insert into a table of one column. */
export function rowOf(shape: TableShape, { length }: Column, payload: Uint8Array): Row {
  const header = length === -1 ? words(payload.length + 4 << 2) : new Uint8Array();
  const newTuple = concat([Uint8Array.of(1, 0, 0, 0, 24, 0), header, payload]);
  const none = new Uint8Array();
  return { shape, action: Action.insert, newTuple, oldTuple: none, values: none };
}

const encoders = new WeakMap<TableShape, RowEncoder>();

function targetOf({ oid, columns, identityColumns }: TableShape): Target {
  return {
    ...{ oid, name: "t", isLog: identityColumns.length === 0, isPartitioned: false, sources: {} },
    key: identityColumns.map((index) => index + 1),
    columns: columns.flatMap((column, index) => {
      if (!hasValues(column)) return [];
      const type = columnTypeOf(column);
      return [{ id: index + 1, name: nameOf(column), type, isNullable: true, form: "" }];
    }),
  };
}

/** The RowBinary of a batch's rows, in hex. */
export function encoded(batch: StoredBatch) {
  const out = new ByteWriter(1);
  for (const cursor = batch.entries(new EntryCursor()); cursor.next();) {
    if (cursor.action > Action.delete) continue;
    const { shape } = batch.tables[cursor.table];
    const encoder = encoders.get(shape) ?? new RowEncoder(batch.texts.rows(shape), targetOf(shape));
    encoders.set(shape, encoder);
    encoder.write(cursor, new Version(), out);
  }
  return out.written().toHex();
}

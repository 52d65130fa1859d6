// Each row is reduced to two hashes of 48 bits: that of its key, and that of the whole row, called
// its digest. Both are taken of the bytes that the sink would send. This file has them twice: for the
// source's rows, and as SQL for ClickHouse's.

import { ByteWriter } from "../../../base/byte_writer.ts";
import { Action, type EntryCursor } from "../../../decode/entry.ts";
import type { RowText } from "../../../decode/row_text.ts";
import { RowEncoder } from "../encoder.ts";
import { quoteName } from "../quote.ts";
import { writeWord } from "../row_binary.ts";
import { hashExpression, hashOf } from "../row_hash.ts";
import { Meta, storedColumnsOf, type Target, type TargetColumn } from "../target.ts";
import { Version } from "../version.ts";

/** Hashes, and sums of them, are below this. A double holds the sum of two exactly. */
export const HASH_LIMIT = 2 ** 48;
/** `_version` and `_is_deleted`, with which the encoder ends each row. */
const TRAILER_BYTES = 17;
/** Above the id of any stored column. */
const FIRST_FREE_ID = 0x20000;

const version = new Version();

/** The columns that tell a target's rows apart. With no key and no TIDs, it takes all of them. */
export function keyColumnsOf({ columns, key, isByTid }: Target): TargetColumn[] {
  if (key.length > 0) return key.map((id) => columns.find((column) => column.id === id)!);
  return isByTid ? [] : columns;
}

/** The sink's own columns that are part of a row's key. */
export function placeColumnsOf({ isByTid, isPartitioned }: Target): TargetColumn[] {
  const column = (offset: number, name: string, kind: "uint64" | "uint32"): TargetColumn => (
    { id: FIRST_FREE_ID + offset, name, type: { kind }, isNullable: false, form: "" }
  );
  return [
    ...isByTid ? [column(0, Meta.id, "uint64")] : [],
    ...isPartitioned ? [column(1, Meta.partition, "uint32")] : [],
  ];
}

/** {@link Hasher.hash} in SQL. */
export function hashSql(target: Target, columns: readonly TargetColumn[]): string {
  const all = [...columns, ...placeColumnsOf(target)];
  const names = storedColumnsOf(all).map(({ name }) => quoteName(name));
  const hash = hashExpression({ ...target, columns: all }, names);
  return `bitAnd(reinterpretAsUInt64(${hash}), ${HASH_LIMIT - 1})`;
}

/** Hashes some columns of the rows of one table or partition. */
export class Hasher {
  readonly #encoder: RowEncoder;
  readonly #isByTid: boolean;
  readonly #partition: number | undefined;
  readonly #out = new ByteWriter(256);

  constructor(text: RowText, target: Target, columns: readonly TargetColumn[]) {
    const { oid, name } = target;
    // With every column in the key, a tombstone has the same bytes as its row.
    const key = columns.map(({ id }) => id);
    const plain = { isLog: false, isPartitioned: false, sources: {} };
    this.#encoder = new RowEncoder(text, { ...plain, oid, name, columns: [...columns], key });
    this.#isByTid = target.isByTid ?? false;
    this.#partition = target.isPartitioned ? text.shape.oid : undefined;
  }

  /** Hashes the new row of the change at the cursor, or its old row. */
  hash(cursor: EntryCursor, tid: number, isOld = false): number {
    const out = this.#out;
    const { action } = cursor;
    out.length = 0;
    cursor.action = isOld && !this.#isByTid ? Action.delete : Action.insert;
    try {
      if (this.#encoder.target.columns.length > 0) {
        this.#encoder.write(cursor, version, out);
        out.length -= TRAILER_BYTES;
      }
    } finally {
      cursor.action = action;
    }
    if (this.#isByTid) {
      writeWord(tid | 0, out);
      writeWord(tid / 2 ** 32 | 0, out);
    }
    if (this.#partition !== undefined) writeWord(this.#partition | 0, out);
    const bytes = hashOf(out.written());
    return bytes.reduceRight((sum, byte, at) => at < 6 ? sum * 256 + byte : 0, 0);
  }
}

// What the output formats have in common.

import { type ChangeBatch, type StoredBatch, storedBatchOf } from "../decode/change_batch.ts";
import { TruncateFlag } from "../decode/entry.ts";
import type { Pieces } from "../decode/large_text.ts";
import type { TableText } from "../decode/row_text.ts";
import type { WarningHandler } from "../base/errors.ts";
import { ByteWriter } from "../base/byte_writer.ts";
import type { Print } from "../values/payload.ts";
import { viewOf } from "../base/bytes.ts";
import { freeIfLarge } from "../base/large.ts";
import { formatReaders, type Selection } from "../decode/table_choice.ts";

/** Writes committed changes as text. It does no I/O. */
export interface Format {
  /** The changes that its options ask for. */
  readonly selection: Selection;
  /** Set if a line may hold a whole transaction, as in wal2json's version 1. */
  readonly hasTransactionLines?: boolean;
  /**
   * Appends a batch's text. Whenever `out` has {@link DRAIN_BYTES}, it calls `drain`, which may empty it.
   * The text of a large value goes to `defer` instead, if that is given.
   */
  write(batch: StoredBatch, out: ByteWriter, drain?: () => void, defer?: Defer): void;
}

/** Takes text that belongs after all that has been written so far. It lasts as long as its batch. */
export type Defer = (pieces: Pieces) => void;

/** Whether a truncate with these flags means anything to a format's consumer. */
export function isTruncateWanted({ followsDdl, schemaOption }: Selection, flags: number): boolean {
  if (!(flags & TruncateFlag.isByDdl)) return true;
  return !!followsDdl && !(flags & TruncateFlag.keepsBareName && schemaOption);
}

/** The text of a batch can be hundreds of times its stored size, as when values are compressed. */
export const DRAIN_BYTES = 2 * 1024 * 1024;

/** Bytes that are written over and over, such as a column's name. */
export class Snippet {
  readonly #length: number;
  /** A plain array, since each column of each table has a snippet and a typed array is larger. */
  readonly #words: number[];

  constructor(bytes: Uint8Array) {
    const words = new Int32Array((bytes.length + 3) >> 2);
    new Uint8Array(words.buffer).set(bytes);
    this.#length = bytes.length;
    this.#words = Array.from(words);
  }

  /** Collects what `write` writes. */
  static of(write: (out: ByteWriter) => void): Snippet {
    const out = new ByteWriter(64);
    write(out);
    return new Snippet(out.written());
  }

  writeTo(out: ByteWriter): void {
    const words = this.#words;
    out.reserve(words.length << 2);
    const { view, length } = out;
    for (let index = 0; index < words.length; index++) {
      view.setInt32(length + (index << 2), words[index], true);
    }
    out.length = length + this.#length;
  }
}

/** Gives each kind of warning once for each table. */
export class TableWarnings {
  /** The code, the database's OID and the table's OID of each warning so far. */
  readonly #given = new Set<string>();

  constructor(readonly onWarning: WarningHandler | undefined) {}

  once(code: string, table: TableText, what: string): void {
    const key = `${code}/${table.shape.database}/${table.shape.oid}`;
    if (this.#given.has(key)) return;
    this.#given.add(key);
    this.onWarning?.({ code, message: `Table ${table.label}: ${what}` });
  }

  rewrite(table: TableText): void {
    this.once(
      "REWRITE_SKIPPED",
      table,
      "it was rewritten, which may have changed its values. The option include-rewrites shows them",
    );
  }
}

/** Rewrites the text from `start` on through `convert`, which gets a copy of it. */
export function rewriteTail(
  out: ByteWriter,
  start: number,
  convert: Print,
): void {
  const length = out.length - start;
  // A huge value gets a buffer that does not linger.
  const copy = length <= spare.length ? spare : new Uint8Array(length);
  copy.set(out.bytes.subarray(start, out.length));
  out.length = start;
  convert(copy, copy === spare ? spareView : viewOf(copy), 0, length, out);
  freeIfLarge(copy);
}

const spare = new Uint8Array(64 * 1024);
const spareView = viewOf(spare);

/** Writes batches in a format. A `ChangeStream` that is piped to it decodes what the format chooses. */
export class FormatStream extends TransformStream<ChangeBatch, Uint8Array> {
  constructor(format: Format, onWarning: WarningHandler | undefined) {
    const out = new ByteWriter();
    super({
      transform(batch, controller): void {
        out.length = 0;
        format.write(storedBatchOf(batch), out);
        if (out.length > 0) controller.enqueue(out.written().slice());
        out.clear();
      },
    });
    formatReaders.set(this.writable, { selection: format.selection, onWarning });
  }
}

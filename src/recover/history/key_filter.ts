// Cuts a table's committed changes down to those of the rows that have one key.

import { ByteWriter } from "../../base/byte_writer.ts";
import { WalsieveError } from "../../base/errors.ts";
import { remember } from "../../base/remember.ts";
import type { TableShape } from "../../catalog/shape.ts";
import { StoredBatch, type Texts } from "../../decode/change_batch.ts";
import { Action, EntryCursor } from "../../decode/entry.ts";
import { Presence, RowText, type TextColumn } from "../../decode/row_text.ts";
import type { Condition, Key } from "./key.ts";

/** How to tell whether a row of one shape has the key. */
interface Test {
  readonly text: RowText;
  readonly conditions: readonly (Condition & { readonly column: TextColumn })[];
}

/** A text may start with what looks like a byte order mark. */
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

export class KeyFilter {
  readonly #key: Key;
  readonly #tests = new WeakMap<TableShape, Test | undefined>();
  readonly #cursor = new EntryCursor();
  readonly #out = new ByteWriter();
  readonly #value = new ByteWriter();
  /** Whether a batch of the current transaction has been let through. */
  #hasBegun = false;

  constructor(key: Key) {
    this.#key = key;
  }

  /** The batch's changes that concern the key, valid until the next call. A transaction with none gives nothing. */
  filter(batch: StoredBatch): StoredBatch | undefined {
    const out = this.#out;
    const cursor = batch.entries(this.#cursor);
    if (batch.isFirst) this.#hasBegun = false;
    out.length = 0;
    for (let start = 0; cursor.next(); start = cursor.nextStart) {
      if (this.#concernsKey(batch)) out.copy(cursor.bytes, cursor.view, start, cursor.nextStart);
    }
    const isEmpty = out.length === 0 && !batch.redefined?.length;
    if (isEmpty && !(batch.isLast && this.#hasBegun)) return undefined;
    const isFirst = !this.#hasBegun;
    this.#hasBegun = true;
    return new StoredBatch(batch, isFirst, batch.isLast, out);
  }

  #concernsKey({ tables, texts }: StoredBatch): boolean {
    const { action, table, hasOld } = this.#cursor;
    if (action === Action.message) return false;
    // These take away every row, or replace it.
    if (action === Action.truncate || action === Action.rewrite) return true;
    const { shape } = tables[table];
    const test = remember(this.#tests, shape, () => this.#testFor(shape, texts));
    if (!test) return false;
    const inOld = hasOld && this.#hasKey(test, true);
    const inNew = action !== Action.delete && this.#hasKey(test, false);
    if (inOld === true || inNew === true) return true;
    if (inOld === false && inNew === false) return false;
    throw new WalsieveError(
      "KEY_UNREADABLE",
      `Table ${test.text.label}: an update left a long value of the key as it was, so the WAL ` +
        "does not say whether it is the wanted row's",
      "Pick the row by columns that have short values, such as its primary key",
      { lsn: this.#cursor.lsn },
    );
  }

  #testFor(shape: TableShape, { major, options }: Texts): Test | undefined {
    const conditions = this.#key.conditionsFor(shape);
    if (!conditions) return undefined;
    // The key is in UTF-8 whatever the output is in, but ASCII is the same in every encoding.
    const isAscii = conditions.every(({ wanted }) => /^\p{ASCII}*$/u.test(wanted));
    const rawEncoding = options.rawEncoding && isAscii;
    const text = new RowText(shape, major, { ...options, rawEncoding });
    const columnAt = (index: number): TextColumn =>
      text.columns.find((column) => column.index === index)!;
    return {
      text,
      conditions: conditions.map((each) => ({ ...each, column: columnAt(each.index) })),
    };
  }

  /** Undefined if that depends on a value which the WAL lacks. */
  #hasKey({ text, conditions }: Test, isOld: boolean): boolean | undefined {
    let isCertain = true;
    text.open(this.#cursor, isOld);
    for (const { column, normalize, wanted } of conditions) {
      const presence = text.presence(column);
      if (presence === Presence.null) return false;
      if (presence === Presence.unchanged) {
        isCertain = false;
        continue;
      }
      this.#value.length = 0;
      text.print(column, this.#value);
      if (normalize(decoder.decode(this.#value.written())) !== wanted) return false;
    }
    return isCertain || undefined;
  }
}

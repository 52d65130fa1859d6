// The parallel lists in which wal2json's version 1 gives a row: names, types and so on, then values.

import type { ByteWriter } from "../base/byte_writer.ts";
import { Presence, type RowText } from "../decode/row_text.ts";
import { type Defer, Snippet } from "./format.ts";
import type { Template } from "./kernel/template.ts";
import { type JsonColumn, NULL, snippet } from "./wal2json_columns.ts";

/** A list that describes the columns. */
export interface List {
  /** All that precedes its bracket. */
  readonly label: string;
  /** Without this, the list stays empty. */
  readonly writeItem?: (column: JsonColumn, out: ByteWriter) => void;
}

export interface ListStyle {
  readonly lists: readonly List[];
  readonly comma: string;
  /** All that precedes the bracket of the values, and all that follows the values' list. */
  readonly valuesLabel: string;
  readonly closing: string;
  /** Whether a column that is NULL is left out of every list. */
  readonly omitsNulls: boolean;
}

const NOTHING = snippet("");
/** So many sets of left-out columns have their lists cached. */
const MAX_HEADS = 16;

export function writeLists(
  { lists, comma }: Pick<ListStyle, "lists" | "comma">,
  columns: readonly JsonColumn[],
  out: ByteWriter,
): void {
  for (const { label, writeItem } of lists) {
    out.ascii(`${label}[`);
    for (const [index, column] of writeItem ? columns.entries() : []) {
      if (index > 0) out.ascii(comma);
      writeItem!(column, out);
    }
    out.ascii("]");
  }
}

/** Writes new rows, or old keys, of the tables that have these columns. */
export class RowLists {
  readonly #columns: readonly JsonColumn[];
  readonly #style: ListStyle;
  readonly #comma: Snippet;
  readonly #closing: Snippet;
  /** All that comes before the first value, if no column is left out. */
  readonly #fullHead: Snippet;
  /** The same for other rows, by the positions of the columns that they leave out. */
  #heads: Map<string, Snippet> | undefined;

  /** Throws if a list cannot be printed. */
  constructor(columns: readonly JsonColumn[], style: ListStyle) {
    this.#columns = columns;
    this.#style = style;
    this.#comma = snippet(style.comma);
    this.#closing = snippet(`]${style.closing}`);
    this.#fullHead = this.#makeHead(columns);
  }

  /** Writes the tuple that `text` has open. */
  write(text: RowText, out: ByteWriter, defer: Defer | undefined): void {
    const columns = this.#columns;
    this.#headFor(text).writeTo(out);
    for (let index = 0, count = 0; index < columns.length; index++) {
      const presence = text.presence(columns[index].target);
      if (this.#isLeftOut(presence)) continue;
      if (count++ > 0) this.#comma.writeTo(out);
      if (presence === Presence.null) NULL.writeTo(out);
      else columns[index].writeValue(text, out, defer);
    }
    this.#closing.writeTo(out);
  }

  /** As {@link write}, for the kernel, which can print only the tuples that leave no column out. */
  describe(template: Template, isOld: boolean): void {
    template.text(this.#fullHead);
    template.open(isOld);
    for (const [index, column] of this.#columns.entries()) {
      column.describeValue(template, index > 0 ? this.#comma : NOTHING);
    }
    template.text(this.#closing);
  }

  /** A long value that an update did not change is always left out. */
  #isLeftOut(presence: number): boolean {
    return presence === Presence.unchanged ||
      (presence === Presence.null && this.#style.omitsNulls);
  }

  #headFor(text: RowText): Snippet {
    const columns = this.#columns;
    let leftOut = "";
    for (let index = 0; index < columns.length; index++) {
      if (this.#isLeftOut(text.presence(columns[index].target))) leftOut += `${index},`;
    }
    if (leftOut === "") return this.#fullHead;
    const heads = this.#heads ??= new Map();
    let head = heads.get(leftOut);
    if (!head) {
      if (heads.size === MAX_HEADS) heads.clear();
      head = this.#makeHead(
        columns.filter(({ target }) => !this.#isLeftOut(text.presence(target))),
      );
      heads.set(leftOut, head);
    }
    return head;
  }

  #makeHead(columns: readonly JsonColumn[]): Snippet {
    return Snippet.of((out) => {
      writeLists(this.#style, columns, out);
      out.ascii(`${this.#style.valuesLabel}[`);
    });
  }
}

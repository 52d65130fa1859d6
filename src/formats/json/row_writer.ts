// The one spelling of a row as a JSON object, for changes and for the rows of `undo` and `restore`.
//
// A few values cannot be read back from their JSON, such as the `jsonb` null, which looks like SQL's.
// The row has the nearest JSON, and the line ends with the member `exact`, which has their text:
//
//   "after":{"id":1,"doc":null},"exact":{"after":{"doc":"null"}}

import { ByteWriter } from "../../base/byte_writer.ts";
import { LARGE_BYTES } from "../../base/large.ts";
import type { DataType } from "../../catalog/shape.ts";
import { byteaPieces, type Pieces } from "../../decode/large_text.ts";
import { type Defer, Snippet } from "../format.ts";
import { isUtf8, spellString, writeName } from "./strings.ts";
import { type Spell, spellInPieces, spellWhole, ValueText } from "./value_text.ts";
import { spellFor } from "./values.ts";

const COMMA = 0x2c;

export interface JsonColumn {
  /** Its name, as a JSON string. */
  readonly name: Snippet;
  /** The same with a colon. */
  readonly label: Snippet;
  readonly spell: Spell;
}

/** @param types All that its values may have had. If those are spelt differently, values are strings. */
export function jsonColumn(name: Uint8Array, ...types: DataType[]): JsonColumn {
  const spells = new Set(types.map(spellFor));
  const quoted = Snippet.of((out) => writeName(name, out));
  const label = Snippet.of((out) => {
    quoted.writeTo(out);
    out.ascii(":");
  });
  return { name: quoted, label, spell: spells.size === 1 ? [...spells][0] : spellString };
}

/** A value whose JSON is not exact. */
interface Inexact {
  /** The member that its row is. */
  readonly member: string;
  readonly column: JsonColumn;
  readonly text: Uint8Array;
}

/**
 * Writes rows as members of a line that the caller has begun. The caller ends that line with
 * {@link endLine}, and has to keep the text of any large value until then.
 */
export class JsonRowWriter {
  #out: ByteWriter;
  #defer: Defer | undefined;
  readonly #text = new ValueText();
  readonly #inexact: Inexact[] = [];
  #member = "";
  #isEmpty = true;

  constructor(out: ByteWriter = new ByteWriter(0)) {
    this.#out = out;
  }

  /** Writes to `out` from now on. The JSON of a large value goes to `defer`, if that is given. */
  redirect(out: ByteWriter, defer: Defer | undefined): void {
    this.#out = out;
    this.#defer = defer;
    // A fault may have left a line unfinished.
    if (this.#inexact.length > 0) this.#inexact.length = 0;
  }

  /**
   * Appends `,"member":{...}`.
   *
   * @param texts For each column, PostgreSQL's text in UTF-8, null for NULL, or undefined to leave it out.
   */
  writeRow(
    member: string,
    columns: readonly JsonColumn[],
    texts: readonly (Uint8Array | null | undefined)[],
  ): void {
    this.beginRow(member);
    for (const [index, text] of texts.entries()) {
      if (text === null) this.writeNull(columns[index]);
      else if (text) this.writeValue(columns[index], this.#text.of(text));
    }
    this.endRow();
  }

  /** Appends `,"member":null`. */
  writeNoRow(member: string): void {
    this.#writeMember(member, '":null');
  }

  beginRow(member: string): void {
    this.#writeMember(member, '":{');
    this.#member = member;
    this.#isEmpty = true;
  }

  writeNull(column: JsonColumn): void {
    this.#writeLabel(column);
    this.#out.ascii("null");
  }

  writeValue(column: JsonColumn, text: ValueText): void {
    const { bytes, start, end } = text;
    this.#writeLabel(column);
    if (this.#spell(column.spell, text)) return;
    const kept = end - start < LARGE_BYTES ? bytes.slice(start, end) : bytes.subarray(start, end);
    this.#inexact.push({ member: this.#member, column, text: kept });
  }

  /** Takes the text of a large `bytea`, which is never whole in memory. */
  writeBytea(column: JsonColumn, text: Pieces): void {
    this.#writeLabel(column);
    this.#writeHex(text);
  }

  endRow(): void {
    this.#out.ascii("}");
  }

  /** Appends `,"unchanged":[...]`, with the names of the columns whose values the WAL lacks. */
  writeUnchanged(columns: readonly JsonColumn[]): void {
    const out = this.#out;
    out.ascii(',"unchanged":[');
    for (const [index, { name }] of columns.entries()) {
      if (index > 0) out.byte(COMMA);
      name.writeTo(out);
    }
    out.ascii("]");
  }

  /** Appends `exact` if the line's rows need it, the closing brace and a newline. */
  endLine(): void {
    if (this.#inexact.length > 0) this.#writeExact();
    this.#out.ascii("}\n");
  }

  #writeMember(name: string, rest: string): void {
    this.#out.ascii(',"');
    this.#out.ascii(name);
    this.#out.ascii(rest);
  }

  #writeLabel({ label }: JsonColumn): void {
    if (!this.#isEmpty) this.#out.byte(COMMA);
    this.#isEmpty = false;
    label.writeTo(this.#out);
  }

  /** Returns whether the JSON is exact. */
  #spell(spell: Spell, text: ValueText): boolean {
    const { bytes, view, start, end } = text;
    if (!this.#defer || end - start < LARGE_BYTES) return spellWhole(spell, text, this.#out);
    this.#defer(spellInPieces(spell, new ValueText().open(bytes, view, start, end)));
    // The deferred pieces are made after the line has ended, so a trial has to tell.
    for (const _ of spellInPieces(spell, text)) if (!text.isExact) break;
    return text.isExact;
  }

  #writeExact(): void {
    const out = this.#out;
    let opening = ',"exact":{';
    for (const [member, values] of Map.groupBy(this.#inexact.splice(0), (each) => each.member)) {
      out.ascii(`${opening}"${member}":{`);
      this.#isEmpty = true;
      for (const { column, text } of values) {
        this.#writeLabel(column);
        this.#writeText(text);
      }
      out.ascii("}");
      opening = ",";
    }
    out.ascii("}");
  }

  /** A string, or `{"bytes":"\\x..."}` for text that is not UTF-8. */
  #writeText(bytes: Uint8Array): void {
    const text = this.#text.of(bytes);
    if (isUtf8(text)) return void this.#spell(spellString, text);
    this.#out.ascii('{"bytes":');
    this.#writeHex(byteaPieces(bytes), bytes.length >= LARGE_BYTES);
    this.#out.ascii("}");
  }

  /** Of a `bytea`'s text, only the backslash that it starts with needs an escape. */
  #writeHex(text: Pieces, isLarge = true): void {
    const out = this.#out;
    out.ascii('"\\');
    if (this.#defer && isLarge) this.#defer(text);
    else for (const piece of text) out.append(piece);
    out.ascii('"');
  }
}

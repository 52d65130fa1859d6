// PostgreSQL's text of a value, on its way to JSON. It goes a part at a time, so that the JSON of a
// large value need not be in memory beside it.

import { ByteWriter } from "../../base/byte_writer.ts";
import { viewOf } from "../../base/bytes.ts";
import type { Pieces } from "../../decode/large_text.ts";

const PART_BYTES = 64 * 1024;

export class ValueText {
  bytes: Uint8Array = new Uint8Array();
  view: DataView = viewOf(this.bytes);
  start = 0;
  end = 0;
  /** How far it has been spelt. */
  at = 0;
  /** Turns false once the JSON cannot be turned back into this very text. */
  isExact = true;

  /** `view` covers exactly `bytes`. */
  open(bytes: Uint8Array, view: DataView, start: number, end: number): this {
    this.bytes = bytes;
    this.view = view;
    this.start = this.at = start;
    this.end = end;
    this.isExact = true;
    return this;
  }

  of(bytes: Uint8Array): this {
    return this.open(bytes, viewOf(bytes), 0, bytes.length);
  }

  /** Where the next part should end. It may run on to the end of a character or an element. */
  get partEnd(): number {
    return Math.min(this.end, this.at + PART_BYTES);
  }
}

/** Appends the JSON of the next part of a text, and moves past that part. */
export type Spell = (text: ValueText, out: ByteWriter) => void;

/** Appends the JSON of a whole text, and returns whether it is exact. */
export function spellWhole(spell: Spell, text: ValueText, out: ByteWriter): boolean {
  do spell(text, out); while (text.at < text.end);
  return text.isExact;
}

/** The JSON of a large text. */
export function* spellInPieces(spell: Spell, text: ValueText): Pieces {
  const out = new ByteWriter();
  while (text.at < text.end) {
    spell(text, out);
    if (out.length < PART_BYTES && text.at < text.end) continue;
    yield out.written();
    out.clear();
  }
}

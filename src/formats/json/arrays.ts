// The text of an array, such as `[0:1][1:2]={{a,NULL},{"b c",d}}`, as JSON's nested arrays.

import { ByteWriter } from "../../base/byte_writer.ts";
import { remember } from "../../base/remember.ts";
import { BACKSLASH, QUOTE } from "../../values/quoting.ts";
import { type Spell, ValueText } from "./value_text.ts";

const [COMMA, OPEN_BRACE, CLOSE_BRACE, OPEN_BRACKET, CLOSE_BRACKET] = new TextEncoder()
  .encode(",{}[]");
const NULL_WORD = 0x4e554c4c;

/** The element that is being spelt. A large one lasts through several parts of its array. */
class Element extends ValueText {
  isOpen = false;
  readonly #unquoted = new ByteWriter(64);

  /** Moves `array` past its next element, and opens that unless it is NULL. */
  take(array: ValueText, delimiter: number): void {
    const { bytes, view, at: start, end } = array;
    if (bytes[start] === QUOTE) return this.#takeQuoted(array);
    let at = start;
    while (at < end && bytes[at] !== delimiter && bytes[at] !== CLOSE_BRACE) at++;
    array.at = at;
    this.open(bytes, view, start, at);
    this.isOpen = at - start !== 4 || view.getUint32(start) !== NULL_WORD;
  }

  close(): void {
    this.isOpen = false;
    this.#unquoted.clear();
  }

  #takeQuoted(array: ValueText): void {
    const { bytes, at: start, end } = array;
    let close = start + 1;
    while (close < end && bytes[close] !== QUOTE) close += bytes[close] === BACKSLASH ? 2 : 1;
    array.at = close + 1;
    this.#unquoted.reserve(close - start);
    const { bytes: target, view } = this.#unquoted;
    let length = 0;
    for (let at = start + 1; at < close; at++) {
      target[length++] = bytes[bytes[at] === BACKSLASH ? ++at : at];
    }
    this.open(target, view, 0, length);
    this.isOpen = true;
  }
}

const elements = new WeakMap<ValueText, Element>();
const newElement = (): Element => new Element();

export function arraySpell(spellElement: Spell, delimiter: number): Spell {
  const spellPartOf = (element: Element, array: ValueText, out: ByteWriter): void => {
    const isFirst = element.at === element.start;
    const start = out.length;
    spellElement(element, out);
    // An element that is an array itself looks like one more dimension.
    if (!element.isExact || (isFirst && out.bytes[start] === OPEN_BRACKET)) array.isExact = false;
    if (element.at >= element.end) element.close();
  };

  return (array, out) => {
    const element = remember(elements, array, newElement);
    if (array.at === array.start) {
      element.close();
      skipBounds(array);
    }
    if (element.isOpen) spellPartOf(element, array, out);
    for (const { bytes, partEnd } = array; array.at < partEnd && !element.isOpen;) {
      const byte = bytes[array.at];
      if (byte === OPEN_BRACE || byte === CLOSE_BRACE || byte === delimiter) {
        out.byte(byte === delimiter ? COMMA : byte === OPEN_BRACE ? OPEN_BRACKET : CLOSE_BRACKET);
        array.at++;
        continue;
      }
      element.take(array, delimiter);
      if (element.isOpen) spellPartOf(element, array, out);
      else out.ascii("null");
    }
  };
}

/** JSON has no place for them. */
function skipBounds(array: ValueText): void {
  if (array.bytes[array.start] !== OPEN_BRACKET) return;
  while (array.at < array.end && array.bytes[array.at] !== OPEN_BRACE) array.at++;
  array.isExact = false;
}

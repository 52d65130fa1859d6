// Turns stored values into the text that PostgreSQL's output functions give. See docs/reference/types.md.

import type { BaseType, DataType } from "../catalog/shape.ts";
import { WalsieveError } from "../base/errors.ts";
import { arrayPrinter } from "./arrays.ts";
import { baseCodec } from "./base_types.ts";
import type { Alphabet, Codec } from "./codec.ts";
import { compositePrinter } from "./composites.ts";
import { nameForMessage } from "./encoding.ts";
import { enumPrinter } from "./object_names.ts";
import type { Print } from "./payload.ts";
import { multirangePrinter, rangePrinter } from "./ranges.ts";
import { printBytea } from "./strings.ts";

const COMMA = 0x2c;

export interface PrinterOptions {
  /** The server's major version. */
  readonly major: number;
  /** `pg_database.encoding`. Text stays in this encoding. */
  readonly encoding: number;
  /**
   * Prints a value of a type without a codec as `\x` and its stored bytes. An array, composite or
   * range keeps its usual form round such values.
   */
  readonly unknownAsHex?: boolean;
  /** Without `unknownAsHex`, this is asked for the text of such a value. */
  readonly render?: (type: BaseType, bytes: Uint8Array) => Uint8Array;
}

/** Prints the values of one type. */
export interface Printer {
  /** Throws VALUE_CORRUPT for malformed bytes, and may then have appended part of the text. */
  readonly print: Print;
  /** Whether the text is always printable ASCII with no quote or backslash. */
  readonly plain: boolean;
}

/** A container adds only plain punctuation, unless it has to quote a part. */
function containerAlphabet(parts: readonly (Codec | undefined)[]): Alphabet {
  return parts.every((part) => !part || part.alphabet === "word") ? "plain" : "any";
}

class CodecBuilder {
  /** A type can occur many times inside another. */
  readonly #built = new Map<DataType, Codec>();

  constructor(readonly options: PrinterOptions) {}

  codecFor(type: DataType): Codec {
    let codec = this.#built.get(type);
    if (!codec) this.#built.set(type, codec = this.#build(type));
    return codec;
  }

  #build(type: DataType): Codec {
    const { length, alignment } = type;
    const codec = (alphabet: Alphabet, print: Print): Codec => ({
      length,
      alignment,
      alphabet,
      print,
    });
    switch (type.kind) {
      case "base": {
        const known = baseCodec(type, this.options.major);
        const { unknownAsHex, render } = this.options;
        if (known || unknownAsHex) return known ?? codec("any", printBytea);
        if (!render) throw this.#noCodec(type);
        return codec(
          "any",
          (bytes, _view, start, end, out) => out.append(render(type, bytes.subarray(start, end))),
        );
      }
      case "domain":
        return this.codecFor(type.base);
      case "enum":
        return codec("any", enumPrinter(type.labels));
      case "array": {
        const element = this.codecFor(type.element);
        const { delimiter } = type.element;
        const quoted = element.alphabet !== "word" || delimiter !== COMMA;
        return codec(quoted ? "any" : "plain", arrayPrinter(element, delimiter, quoted));
      }
      case "composite": {
        const fields = type.columns.map((column) => column.type && this.codecFor(column.type));
        return codec(containerAlphabet(fields), compositePrinter(type.columns, fields));
      }
      case "range": {
        const bound = this.codecFor(type.subtype);
        return codec(containerAlphabet([bound]), rangePrinter(bound));
      }
      case "multirange": {
        const bound = this.codecFor(type.range.subtype);
        return codec(containerAlphabet([bound]), multirangePrinter(bound));
      }
    }
  }

  #noCodec({ schema, name, outputFunction, length }: BaseType): WalsieveError {
    const qualified = [schema, name].map((part) => nameForMessage(part, this.options.encoding));
    return new WalsieveError(
      "VALUE_NO_CODEC",
      `Cannot print type ${qualified.join(".")}: expected a type that walsieve knows, ` +
        `found output function ${outputFunction} with length ${length}`,
      "Leave this table out, or have unknown types printed as their stored bytes in hex",
    );
  }
}

/** Makes the printer of a type. Throws VALUE_NO_CODEC if it, or a type inside it, is unknown. */
export function printerFor(type: DataType, options: PrinterOptions): Printer {
  const { print, alphabet } = new CodecBuilder(options).codecFor(type);
  return { print, plain: alphabet !== "any" };
}

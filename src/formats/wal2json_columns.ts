// How wal2json spells a column's type, default and values. The two versions differ only in details.

import type { ByteWriter } from "../base/byte_writer.ts";
import { usageError } from "../base/errors.ts";
import type { DataType } from "../catalog/shape.ts";
import { bytesOfName, formatType, TypeOid } from "../catalog/sql_names.ts";
import { HEX_PREFIX_BYTES } from "../decode/large_text.ts";
import type { RowText, TextColumn } from "../decode/row_text.ts";
import { defaultOf } from "../defaults/column_defaults.ts";
import { needsJsonEscape, printJsonString, QUOTE } from "../values/quoting.ts";
import { type Defer, rewriteTail, Snippet } from "./format.ts";
import { deferJsonString, writeJsonString } from "./json_string.ts";
import type { Template } from "./kernel/template.ts";
import type { Wal2jsonOptions } from "./wal2json_options.ts";

const Kind = { text: 0, plain: 1, number: 2, boolean: 3, bytes: 4 } as const;

const NUMBERS: readonly number[] = [
  TypeOid.int2,
  TypeOid.int4,
  TypeOid.int8,
  TypeOid.oid,
  TypeOid.float4,
  TypeOid.float8,
  TypeOid.numeric,
];
const [NINE, CLOSING_BRACKET] = [0x39, 0x5d];

export const snippet = (text: string): Snippet => Snippet.of((out) => out.ascii(text));
export const NULL: Snippet = snippet("null");

/** One column, as the options have it spelt. Tables with the same columns can share it. */
export class JsonColumn {
  readonly typeOid: number;
  readonly #options: Wal2jsonOptions;
  /** The type to name, and its modifier. */
  readonly #type: DataType;
  readonly #modifier: number;
  readonly #kind: number;

  constructor(readonly target: TextColumn, options: Wal2jsonOptions) {
    const { settings, version } = options;
    const own = target.column.type!;
    // The plugin looks through one domain only, even if that is over another.
    const isUnwrapped = own.kind === "domain" && settings["include-domain-data-type"] &&
      settings["include-types"];
    this.#options = options;
    this.#type = isUnwrapped ? own.base : own;
    this.#modifier = isUnwrapped ? own.modifier ?? -1 : target.column.typeModifier;
    // Version 2 changes only the type's name. Version 1 changes its OID and its values' spelling too.
    this.typeOid = version === 1 ? this.#type.oid : own.oid;
    this.#kind = kindOf(this.typeOid, target.isPlain, settings["numeric-data-types-as-string"]);
  }

  writeName(out: ByteWriter): void {
    writeJsonString(this.target.name, out);
  }

  writeType(text: RowText, out: ByteWriter): void {
    const { settings, version } = this.#options;
    if (version === 1 && !settings["include-typmod"]) {
      return writeJsonString(text.convert(this.#type.name), out);
    }
    const name = text.convert(bytesOfName(formatType(this.#type, this.#modifier, text.major)));
    // The plugin lets the quotes of a name such as "char" serve as JSON's, even where they cannot.
    if (name[0] !== QUOTE || name.at(-1) === CLOSING_BRACKET) writeJsonString(name, out);
    else if (version === 1 && settings["plugin-exact"]) out.append(name);
    else {writeJsonString(
        name.indexOf(QUOTE, 1) === name.length - 1 ? name.subarray(1, -1) : name,
        out,
      );}
  }

  /** Throws if the default cannot be printed as PostgreSQL would. */
  writeDefault(text: RowText, out: ByteWriter): void {
    const { column } = this.target;
    if (column.default === undefined) {
      throw usageError(
        "Option include-default needs the columns' defaults, and these batches came without them",
        "Pipe a ChangeStream straight to the Wal2jsonStream",
      );
    }
    const found = defaultOf(column, text.shape);
    if (!found) return NULL.writeTo(out);
    const expression = text.convert(found);
    if (!this.#options.settings["plugin-exact"]) return writeJsonString(expression, out);
    // The plugin escapes nothing here, so a quote or a backslash in a default breaks its JSON.
    out.byte(QUOTE);
    out.append(expression);
    out.byte(QUOTE);
  }

  /** Writes the value that the open tuple has, which must not be NULL. */
  writeValue(text: RowText, out: ByteWriter, defer: Defer | undefined): void {
    const { target } = this;
    const kind = this.#kind;
    if (defer && text.isLarge(target)) {
      const skipped = kind === Kind.bytes ? HEX_PREFIX_BYTES : 0;
      return deferJsonString(text.pieces(target), out, defer, skipped);
    }
    const start = out.length;
    if (kind !== Kind.number) out.byte(QUOTE);
    text.print(target, out);
    const { bytes, view, length } = out;
    if (kind === Kind.number) {
      if (!isFiniteNumber(out)) this.#notFinite(start, out);
    } else if (kind === Kind.boolean) {
      out.length = start;
      out.ascii(bytes[start + 1] === 0x74 ? "true" : "false");
    } else if (kind === Kind.text && !isFreeOfEscapes(bytes, view, start + 1, length)) {
      out.length = start;
      out.append(bytes.subarray(start + 1, length));
      rewriteTail(out, start, printJsonString);
    } else {
      // The plugin leaves out the `\x`.
      if (kind === Kind.bytes) {
        bytes.copyWithin(start + 1, start + 3, length);
        out.length -= 2;
      }
      out.byte(QUOTE);
    }
  }

  /** Has the kernel write `label`, and then `null` or what {@link writeValue} would. */
  describeValue(template: Template, label: Snippet): void {
    const kind = this.#kind;
    template.value(this.target, {
      label,
      ifNull: [label, NULL],
      quote: kind === Kind.number || kind === Kind.boolean ? undefined : QUOTE,
      bool: kind === Kind.boolean ? "boolWord" : undefined,
      amend: kind === Kind.number
        ? isFiniteNumber
        : kind === Kind.bytes
        ? dropHexPrefix
        : undefined,
    });
  }

  /** JSON has no NaN or Infinity, so they become strings. The plugin writes null, which loses them. */
  #notFinite(start: number, out: ByteWriter): void {
    if (!this.#options.settings["plugin-exact"]) return rewriteTail(out, start, printJsonString);
    out.length = start;
    NULL.writeTo(out);
  }
}

function kindOf(typeOid: number, isPlain: boolean, quotesNumbers: boolean): number {
  if (NUMBERS.includes(typeOid) && !quotesNumbers) return Kind.number;
  if (typeOid === TypeOid.bool) return Kind.boolean;
  if (typeOid === TypeOid.bytea) return Kind.bytes;
  return isPlain ? Kind.plain : Kind.text;
}

function isFiniteNumber({ bytes, length }: ByteWriter): boolean {
  return bytes[length - 1] <= NINE;
}

function dropHexPrefix(text: ByteWriter): boolean {
  text.bytes.copyWithin(0, 2, text.length);
  text.length -= 2;
  return true;
}

function isFreeOfEscapes(bytes: Uint8Array, view: DataView, at: number, end: number): boolean {
  for (; at + 4 <= end; at += 4) if (needsJsonEscape(view.getInt32(at, true))) return false;
  for (; at < end; at++) if (needsJsonEscape(0x20202000 | bytes[at])) return false;
  return true;
}

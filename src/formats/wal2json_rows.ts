// The lists of columns in wal2json's objects, for one table.

import { TypeOid } from "../catalog/sql_names.ts";
import type { EntryCursor } from "../decode/entry.ts";
import { HEX_PREFIX_BYTES, type Pieces } from "../decode/large_text.ts";
import { Presence, type RowText, type TextColumn } from "../decode/row_text.ts";
import { remember } from "../base/remember.ts";
import { ByteWriter } from "../base/byte_writer.ts";
import { needsJsonEscape, printJsonString } from "../values/quoting.ts";
import { viewOf } from "../base/bytes.ts";
import { type Defer, rewriteTail, Snippet } from "./format.ts";
import type { Template } from "./kernel/template.ts";
import type { Wal2jsonValues } from "./wal2json_options.ts";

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
const [QUOTE, COMMA, NINE] = [0x22, 0x2c, 0x39];
const [SEPARATOR, NULL, LIST_END] = [",", "null", "]"].map((text) =>
  Snippet.of((out) => out.ascii(text))
);

interface Member {
  readonly column: TextColumn;
  readonly kind: number;
  /** What comes before its value, and after it. */
  readonly opening: Snippet;
  readonly closing: Snippet;
}

/** For each list of columns, its members in a row and in an identity. Tables can share a list. */
export type KnownMembers = WeakMap<RowText["columns"], readonly Member[][]>;

export function writeJsonString(bytes: Uint8Array, out: ByteWriter): void {
  printJsonString(bytes, viewOf(bytes), 0, bytes.length, out);
}

/** Writes the quotes of a large string, and defers what lies between them. */
export function deferJsonString(text: Pieces, out: ByteWriter, defer: Defer, skipped = 0): void {
  function* escaped(): Pieces {
    const quoted = new ByteWriter();
    for (const piece of text) {
      quoted.length = 0;
      writeJsonString(piece.subarray(skipped), quoted);
      skipped = 0;
      yield quoted.written().subarray(1, -1);
    }
  }
  out.byte(QUOTE);
  defer(escaped());
  out.byte(QUOTE);
}

export class JsonRows {
  /** The `pk` member, or nothing. */
  readonly primaryKey: Snippet;
  readonly #text: RowText;
  readonly #settings: Wal2jsonValues;
  readonly #columns: readonly Member[];
  readonly #identity: readonly Member[];

  constructor(
    text: RowText,
    settings: Wal2jsonValues,
    known: KnownMembers,
  ) {
    const { identity, shape: { primaryKey } } = text;
    this.#text = text;
    this.#settings = settings;
    const [inRow, inIdentity] = remember(
      known,
      text.columns,
      () => [true, false].map((isRow) => text.columns.map((column) => this.#member(column, isRow))),
    );
    this.#columns = inRow;
    this.#identity = identity === text.columns
      ? inIdentity
      : inIdentity.filter(({ column }) => identity.includes(column));
    this.primaryKey = Snippet.of((out) => {
      if (!settings["include-pk"]) return;
      out.ascii(',"pk":[');
      const keyColumns = text.columns.filter(({ index }) => primaryKey.includes(index));
      for (const [number, column] of keyColumns.entries()) {
        if (number > 0) out.byte(COMMA);
        this.#describe(column, out);
        out.ascii("}");
      }
      out.ascii("]");
    });
  }

  writeColumns(cursor: EntryCursor, out: ByteWriter, defer?: Defer): void {
    this.#text.open(cursor, false);
    this.#write(this.#columns, out, defer);
  }

  /** Call it after `writeColumns`: if an update keeps its key, the key is read from the new row. */
  writeIdentity(cursor: EntryCursor, out: ByteWriter, defer?: Defer): void {
    if (cursor.hasOld) this.#text.open(cursor, true);
    this.#write(this.#identity, out, defer);
  }

  /** As {@link writeColumns}, for the kernel. */
  describeColumns(template: Template): void {
    template.open(false);
    describeMembers(this.#columns, template);
  }

  /** As {@link writeIdentity}, for the kernel. */
  describeIdentity(template: Template, hasOld: boolean): void {
    template.open(hasOld);
    describeMembers(this.#identity, template);
  }

  #write(members: readonly Member[], out: ByteWriter, defer?: Defer): void {
    const text = this.#text;
    const start = out.length;
    for (let index = 0; index < members.length; index++) {
      const member = members[index];
      const presence = text.presence(member.column);
      // A long value that an update did not change is left out, where NULL is `null`.
      if (presence === Presence.unchanged) continue;
      if (out.length > start) out.byte(COMMA);
      member.opening.writeTo(out);
      if (presence === Presence.null) NULL.writeTo(out);
      else if (defer && text.isLarge(member.column)) {
        const skipped = member.kind === Kind.bytes ? HEX_PREFIX_BYTES : 0;
        deferJsonString(text.pieces(member.column), out, defer, skipped);
      } else this.#value(member, out);
      member.closing.writeTo(out);
    }
    LIST_END.writeTo(out);
  }

  #value({ column, kind }: Member, out: ByteWriter): void {
    const start = out.length;
    if (kind !== Kind.number) out.byte(QUOTE);
    this.#text.print(column, out);
    const { bytes, view, length } = out;
    if (kind === Kind.number) {
      if (bytes[length - 1] > NINE) this.#notFinite(start, out);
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

  /** JSON has no NaN or Infinity, so they become strings. The plugin writes null, which loses them. */
  #notFinite(start: number, out: ByteWriter): void {
    if (!this.#settings["plugin-exact"]) return rewriteTail(out, start, printJsonString);
    out.length = start;
    NULL.writeTo(out);
  }

  #member(column: TextColumn, isRow: boolean): Member {
    const settings = this.#settings;
    const { notNull } = column.column;
    const opening = Snippet.of((out) => {
      this.#describe(column, out);
      out.ascii(',"value":');
    });
    const closing = Snippet.of((out) => {
      if (isRow && settings["include-not-null"]) out.ascii(`,"optional":${!notNull}`);
      if (isRow && settings["include-column-positions"]) {
        out.ascii(`,"position":${column.index + 1}`);
      }
      out.ascii("}");
    });
    return { column, opening, closing, kind: this.#kindOf(column) };
  }

  #kindOf({ column, isPlain }: TextColumn): number {
    const { oid } = column.type!;
    if (NUMBERS.includes(oid) && !this.#settings["numeric-data-types-as-string"]) {
      return Kind.number;
    }
    if (oid === TypeOid.bool) return Kind.boolean;
    if (oid === TypeOid.bytea) return Kind.bytes;
    return isPlain ? Kind.plain : Kind.text;
  }

  #describe(column: TextColumn, out: ByteWriter): void {
    out.ascii('{"name":');
    writeJsonString(column.name, out);
    if (this.#settings["include-types"]) {
      const name = this.#text.typeName(column);
      // The plugin lets the quotes of a name such as "char" serve as JSON's.
      const isQuoted = name[0] === QUOTE && name.indexOf(QUOTE, 1) === name.length - 1;
      out.ascii(',"type":');
      writeJsonString(isQuoted ? name.subarray(1, -1) : name, out);
    }
    if (this.#settings["include-type-oids"]) out.ascii(`,"typeoid":${column.column.type!.oid}`);
  }
}

function describeMembers(members: readonly Member[], template: Template): void {
  for (const [index, { column, kind, opening, closing }] of members.entries()) {
    if (index > 0) template.text(SEPARATOR);
    template.value(column, {
      label: opening,
      ifNull: [opening, NULL],
      quote: kind === Kind.number || kind === Kind.boolean ? undefined : QUOTE,
      bool: kind === Kind.boolean ? "boolWord" : undefined,
      amend: kind === Kind.number
        ? isFiniteNumber
        : kind === Kind.bytes
        ? dropHexPrefix
        : undefined,
    });
    template.text(closing);
  }
  template.text(LIST_END);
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

// The members `key`, `before`, `after` and `unchanged` of one table's changes.

import { ByteWriter } from "../../base/byte_writer.ts";
import { LARGE_BYTES } from "../../base/large.ts";
import { remember } from "../../base/remember.ts";
import { Action, type EntryCursor } from "../../decode/entry.ts";
import { thenFree } from "../../decode/large_text.ts";
import { Presence, type RowText, type TextColumn } from "../../decode/row_text.ts";
import { keyColumnsOf } from "../../schema/columns.ts";
import { QUOTE } from "../../values/quoting.ts";
import { printBytea } from "../../values/strings.ts";
import { type Defer, Snippet } from "../format.ts";
import type { Template, ValueStyle } from "../kernel/template.ts";
import { type JsonColumn, jsonColumn, JsonRowWriter } from "./row_writer.ts";
import { spellDocument, spellString } from "./strings.ts";
import { type Spell, spellWhole, ValueText } from "./value_text.ts";
import { spellBool, spellTimestamp, spellTimestamptz } from "./values.ts";

const snippet = (text: string): Snippet => Snippet.of((out) => out.ascii(text));
const [COMMA, NULL, CLOSING, ENDING] = [",", "null", "}", ',"unchanged":[]}\n'].map(snippet);

interface Member extends JsonColumn {
  readonly source: TextColumn;
}

/** One of a line's rows. */
interface RowPart {
  readonly name: "key" | "before" | "after";
  /** Undefined if the row is null. */
  readonly members: readonly Member[] | undefined;
  readonly isOld: boolean;
}

/** The members of one table's rows. */
export interface TableMembers {
  readonly text: RowText;
  readonly all: readonly Member[];
  /** Those that an old row has. */
  readonly old: readonly Member[];
  /** Undefined for a table with no key. */
  readonly key: readonly Member[] | undefined;
}

/** What the kernel has of its own for a spelling. */
const VARIANTS = new Map<Spell, ValueStyle["variant"]>([
  [spellBool, "boolWord"],
  [spellString, "jsonString"],
  [spellDocument, "jsonValue"],
  [spellTimestamp, "isoTimestamp"],
  [spellTimestamptz, "isoTimestamptz"],
]);

export class ChangedRows {
  /** For the lines that have no rows too. */
  readonly writer = new JsonRowWriter();
  /** Tables can share a list of columns. */
  readonly #members = new WeakMap<RowText["columns"], readonly Member[]>();
  readonly #value = new ValueText();
  #printed = new ByteWriter();
  /** The large texts of the present line that are ours to free. */
  readonly #owned: Uint8Array[] = [];

  membersOf(text: RowText): TableMembers {
    const { columns, identity, shape } = text;
    const all = remember(
      this.#members,
      columns,
      () => columns.map((source) => ({ ...jsonColumn(source.name, source.column.type!), source })),
    );
    const old = identity === columns ? all : all.filter(({ source }) => identity.includes(source));
    const keyColumns = keyColumnsOf(shape);
    const key = all.filter(({ source }) => keyColumns.includes(source.index));
    return { text, all, old, key: key.length > 0 ? key : undefined };
  }

  /** Ends the line of the row change at the cursor. `writer` must have the same `defer`. */
  write(table: TableMembers, cursor: EntryCursor, defer?: Defer): void {
    const { writer } = this;
    const unchanged: Member[] = [];
    for (const { name, members, isOld } of partsOf(table, cursor.action, cursor.hasOld)) {
      if (members) table.text.open(cursor, isOld);
      if (!members || (name === "key" && lacksValue(table.text, members))) {
        writer.writeNoRow(name);
        continue;
      }
      writer.beginRow(name);
      for (const member of members) {
        if (this.#writeMember(table.text, member) || name !== "after") continue;
        if (!this.#writeFromOldRow(table, member, cursor)) unchanged.push(member);
      }
      writer.endRow();
    }
    writer.writeUnchanged(unchanged);
    writer.endLine();
    while (this.#owned.length > 0) {
      const freeing = thenFree([], this.#owned.pop()!);
      if (defer) defer(freeing);
      else Array.from(freeing);
    }
  }

  /** As {@link write}, for the kernel, which declines a change that has an unchanged value. */
  describe(template: Template, table: TableMembers, action: number, hasOld: boolean): void {
    let isOldOpen: boolean | undefined;
    for (const { name, members, isOld } of partsOf(table, action, hasOld)) {
      template.text(snippet(`,"${name}":${members ? "{" : "null"}`));
      if (!members) continue;
      if (isOld !== isOldOpen) template.open(isOld);
      isOldOpen = isOld;
      for (const [index, member] of members.entries()) {
        if (index > 0) template.text(COMMA);
        template.value(member.source, styleOf(member));
      }
      template.text(CLOSING);
    }
    template.text(ENDING);
  }

  /** Returns false, with nothing written, for a long value that the open row lacks. */
  #writeMember(text: RowText, member: Member): boolean {
    const presence = text.presence(member.source);
    if (presence === Presence.null) this.writer.writeNull(member);
    else if (presence === Presence.value) this.#writeValue(text, member);
    return presence !== Presence.unchanged;
  }

  /** An old row that PostgreSQL has logged has the long values that the update left alone. */
  #writeFromOldRow({ text, old }: TableMembers, member: Member, cursor: EntryCursor): boolean {
    if (!cursor.hasOld || !old.includes(member)) return false;
    text.open(cursor, true);
    const isWritten = this.#writeMember(text, member);
    text.open(cursor, false);
    return isWritten;
  }

  #writeValue(text: RowText, member: Member): void {
    const { source } = member;
    if (!text.isLarge(source)) return this.writer.writeValue(member, this.#print(text, source));
    if (source.print === printBytea) return this.writer.writeBytea(member, text.pieces(source));
    const large = text.largeText(source);
    if (large.isOwned) this.#owned.push(large.text);
    this.writer.writeValue(member, this.#value.of(large.text));
  }

  #print(text: RowText, source: TextColumn): ValueText {
    const printed = this.#printed;
    printed.length = 0;
    text.print(source, printed);
    // A short value can have a large text, which has to outlast the next.
    if (printed.length >= LARGE_BYTES) {
      this.#owned.push(printed.bytes);
      this.#printed = new ByteWriter();
    }
    return this.#value.open(printed.bytes, printed.view, 0, printed.length);
  }
}

/** The key is that of the row which is changed. Only an update that keeps it may have no old row. */
function partsOf({ all, old, key }: TableMembers, action: number, hasOld: boolean): RowPart[] {
  const hasNew = action !== Action.delete;
  return [
    { name: "key", members: hasOld || hasNew ? key : undefined, isOld: hasOld },
    { name: "before", members: hasOld ? old : undefined, isOld: true },
    { name: "after", members: hasNew ? all : undefined, isOld: false },
  ];
}

/** A key can be long enough to be stored out of line, and what is left of it names no row. */
function lacksValue(text: RowText, members: readonly Member[]): boolean {
  return members.some(({ source }) => text.presence(source) === Presence.unchanged);
}

function styleOf({ label, spell, source }: Member): ValueStyle {
  const ifNull = [label, NULL];
  if (spell === spellString && source.isPlain) return { label, ifNull, quote: QUOTE };
  return { label, ifNull, variant: VARIANTS.get(spell), amend: amendFor(spell) };
}

const amended = new ValueText();
const spelt = new ByteWriter();

/** Turns a value's text into its JSON, and declines one that is not exact. */
function amendFor(spell: Spell): ValueStyle["amend"] {
  return (text) => {
    spelt.length = 0;
    const isExact = spellWhole(spell, amended.open(text.bytes, text.view, 0, text.length), spelt);
    text.length = 0;
    text.copy(spelt.bytes, spelt.view, 0, spelt.length);
    return isExact;
  };
}

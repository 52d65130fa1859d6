// Version 2 of wal2json's format: a JSON object on a line for each change.

import { ByteWriter } from "../base/byte_writer.ts";
import { remember } from "../base/remember.ts";
import type { StoredBatch, Transaction } from "../decode/change_batch.ts";
import { Action, type EntryCursor } from "../decode/entry.ts";
import { Presence, type RowText, type TableText } from "../decode/row_text.ts";
import { writeInteger } from "../values/digits.ts";
import { formatLsn } from "../wal/lsn.ts";
import { type Defer, Snippet } from "./format.ts";
import { writeJsonString } from "./json_string.ts";
import type { Template } from "./kernel/template.ts";
import { JsonColumn, NULL, snippet } from "./wal2json_columns.ts";
import type { Wal2jsonOptions } from "./wal2json_options.ts";
import {
  type Message,
  type RowChanges,
  type Wal2jsonVersion,
  writeCommitTime,
} from "./wal2json_version.ts";

/** By {@link Action}. */
const OPENINGS = [..."IUDT"].map((letter) => snippet(`{"action":"${letter}"`));
const BEGIN = snippet('{"action":"B"');
const COMMIT = snippet('{"action":"C"');
const MESSAGE = snippet('{"action":"M"');
const COLUMNS = snippet(',"columns":[');
const IDENTITY = snippet(',"identity":[');
const SEPARATOR = snippet(",");
const LIST_END = snippet("]");
const CLOSING = snippet("}\n");

/** A column's object in `columns` or `identity`. */
interface Member {
  readonly column: JsonColumn;
  /** What comes before its value, and after it. */
  readonly opening: Snippet;
  readonly closing: Snippet;
}

export class Version2 implements Wal2jsonVersion {
  /** The members that every object of the current transaction has. */
  readonly stamp = new ByteWriter(128);
  readonly #options: Wal2jsonOptions;
  /** For each list of columns, its members in a row and in an identity. Tables can share a list. */
  readonly #members = new WeakMap<RowText["columns"], readonly Member[][]>();
  readonly #databaseMembers = new Map<string, Snippet>();

  constructor(options: Wal2jsonOptions) {
    this.#options = options;
  }

  beginBatch(batch: StoredBatch, out: ByteWriter): void {
    if (!batch.isFirst) return;
    this.#setStamp(batch);
    if (this.#isFramed(batch)) this.#frame(BEGIN, batch.transaction, out);
  }

  endBatch(batch: StoredBatch, out: ByteWriter): void {
    if (batch.isLast && this.#isFramed(batch)) this.#frame(COMMIT, batch.transaction, out);
  }

  drain(_out: ByteWriter, drain: () => void): void {
    drain();
  }

  names(text: TableText): Snippet {
    return Snippet.of((out) => {
      if (this.#options.settings["include-schemas"]) {
        out.ascii(',"schema":');
        writeJsonString(text.schema, out);
      }
      out.ascii(',"table":');
      writeJsonString(text.name, out);
    });
  }

  rows(text: RowText, names: Snippet): RowChanges {
    const [columns, all] = remember(this.#members, text.columns, () => {
      const spelt = text.columns.map((column) => new JsonColumn(column, this.#options));
      return [true, false].map((isRow) => spelt.map((each) => this.#member(text, each, isRow)));
    });
    const { identity: wanted } = text;
    const identity = wanted === text.columns
      ? all
      : all.filter(({ column }) => wanted.includes(column.target));
    const primaryKey = this.#primaryKey(text, columns);
    return {
      write: (cursor, out, defer) => {
        const { action } = cursor;
        this.#openChange(OPENINGS[action], cursor, out);
        names.writeTo(out);
        if (action !== Action.delete) {
          COLUMNS.writeTo(out);
          text.open(cursor, false);
          writeMembers(text, columns, out, defer);
        }
        if (action !== Action.insert) {
          IDENTITY.writeTo(out);
          // If an update keeps its key, the key is read from the new row.
          if (cursor.hasOld) text.open(cursor, true);
          writeMembers(text, identity, out, defer);
        }
        primaryKey.writeTo(out);
        CLOSING.writeTo(out);
      },
      describe: (template, action, hasOld) => {
        if (this.#options.settings["include-lsn"]) return;
        template.text(OPENINGS[action]);
        template.stamp();
        template.name(names);
        if (action !== Action.delete) {
          template.text(COLUMNS);
          template.open(false);
          describeMembers(columns, template);
        }
        if (action !== Action.insert) {
          template.text(IDENTITY);
          // A delete has no new tuple to open, so without an old one the kernel declines it.
          template.open(hasOld);
          describeMembers(identity, template);
        }
        template.text(primaryKey, CLOSING);
      },
    };
  }

  writeTruncate(names: Snippet, cursor: EntryCursor, out: ByteWriter): void {
    this.#openChange(OPENINGS[Action.truncate], cursor, out);
    names.writeTo(out);
    CLOSING.writeTo(out);
  }

  writeMessage(message: Message, writeContent: () => void, out: ByteWriter): void {
    this.#openChange(MESSAGE, message.cursor, out);
    out.ascii(`,"transactional":${message.isTransactional},"prefix":`);
    writeJsonString(message.prefix, out);
    out.ascii(',"content":');
    writeContent();
    CLOSING.writeTo(out);
  }

  #isFramed({ kind }: StoredBatch): boolean {
    return kind === "rows" && this.#options.settings["include-transaction"];
  }

  #frame(opening: Snippet, { commitLsn, endLsn }: Transaction, out: ByteWriter): void {
    this.#open(opening, out);
    if (this.#options.settings["include-lsn"]) {
      out.ascii(`,"lsn":"${formatLsn(commitLsn)}","nextlsn":"${formatLsn(endLsn)}"`);
    }
    CLOSING.writeTo(out);
  }

  #open(opening: Snippet, out: ByteWriter): void {
    const { stamp } = this;
    opening.writeTo(out);
    out.copy(stamp.bytes, stamp.view, 0, stamp.length);
  }

  #openChange(opening: Snippet, cursor: EntryCursor, out: ByteWriter): void {
    this.#open(opening, out);
    if (this.#options.settings["include-lsn"]) out.ascii(`,"lsn":"${formatLsn(cursor.lsn)}"`);
  }

  #setStamp({ kind, database: { name }, transaction }: StoredBatch): void {
    const { settings } = this.#options;
    const out = this.stamp;
    // Loaded rows, and a message outside any transaction, have null for each.
    const member = (name: string): boolean => {
      out.ascii(kind === "rows" ? `,"${name}":` : `,"${name}":null`);
      return kind === "rows";
    };
    out.length = 0;
    if (settings["include-database"]) {
      remember(this.#databaseMembers, name, () => databaseMember(name)).writeTo(out);
    }
    if (settings["include-xids"] && member("xid")) writeInteger(transaction.xid, out);
    if (settings["include-timestamp"] && member("timestamp")) writeCommitTime(transaction, out);
    if (settings["include-origin"] && member("origin")) writeInteger(transaction.origin, out);
  }

  /** The `pk` member, or nothing. */
  #primaryKey(text: RowText, members: readonly Member[]): Snippet {
    const { settings } = this.#options;
    const { primaryKey, isKeyDeferrable } = text.shape;
    // The plugin does not see a deferrable key.
    const key = isKeyDeferrable && settings["plugin-exact"] ? [] : primaryKey;
    return Snippet.of((out) => {
      if (!settings["include-pk"]) return;
      out.ascii(',"pk":[');
      const keyMembers = members.filter(({ column }) => key.includes(column.target.index));
      for (const [number, { column }] of keyMembers.entries()) {
        if (number > 0) SEPARATOR.writeTo(out);
        this.#describeColumn(text, column, out);
        out.ascii("}");
      }
      LIST_END.writeTo(out);
    });
  }

  #member(text: RowText, column: JsonColumn, isRow: boolean): Member {
    const { settings } = this.#options;
    const { index, column: { notNull } } = column.target;
    const opening = Snippet.of((out) => {
      this.#describeColumn(text, column, out);
      out.ascii(',"value":');
    });
    const closing = Snippet.of((out) => {
      if (isRow && settings["include-not-null"]) out.ascii(`,"optional":${!notNull}`);
      if (isRow && settings["include-column-positions"]) out.ascii(`,"position":${index + 1}`);
      if (isRow && settings["include-default"]) {
        out.ascii(',"default":');
        column.writeDefault(text, out);
      }
      out.ascii("}");
    });
    return { column, opening, closing };
  }

  #describeColumn(text: RowText, column: JsonColumn, out: ByteWriter): void {
    const { settings } = this.#options;
    out.ascii('{"name":');
    column.writeName(out);
    if (settings["include-types"]) {
      out.ascii(',"type":');
      column.writeType(text, out);
    }
    if (settings["include-type-oids"]) out.ascii(`,"typeoid":${column.typeOid}`);
  }
}

function databaseMember(name: string): Snippet {
  return Snippet.of((out) => {
    out.ascii(',"database":');
    writeJsonString(new TextEncoder().encode(name), out);
  });
}

function writeMembers(
  text: RowText,
  members: readonly Member[],
  out: ByteWriter,
  defer: Defer | undefined,
): void {
  const start = out.length;
  for (let index = 0; index < members.length; index++) {
    const { column, opening, closing } = members[index];
    const presence = text.presence(column.target);
    // A long value that an update did not change is left out, where NULL is `null`.
    if (presence === Presence.unchanged) continue;
    if (out.length > start) SEPARATOR.writeTo(out);
    opening.writeTo(out);
    if (presence === Presence.null) NULL.writeTo(out);
    else column.writeValue(text, out, defer);
    closing.writeTo(out);
  }
  LIST_END.writeTo(out);
}

function describeMembers(members: readonly Member[], template: Template): void {
  for (const [index, { column, opening, closing }] of members.entries()) {
    if (index > 0) template.text(SEPARATOR);
    column.describeValue(template, opening);
    template.text(closing);
  }
  template.text(LIST_END);
}

// Version 1 of wal2json's format: a JSON object for each transaction, with a list of its changes.
//
// The object is written batch by batch, so a transaction of any size takes little memory. A load has
// no end that a consumer must wait for, so each of its batches is an object of its own.
//
// A template of the kernel cannot tell the first change from the others. So every change is written
// with a leading comma, and the transaction's opening without its last byte. The first change's comma
// is then overwritten in place to make room for that byte:
//
//   {"change":  ,{...}  ,{...}     becomes     {"change":  [{...}  ,{...}

import { ByteWriter } from "../base/byte_writer.ts";
import { remember } from "../base/remember.ts";
import type { StoredBatch } from "../decode/change_batch.ts";
import { Action, type EntryCursor } from "../decode/entry.ts";
import type { RowText, TableText } from "../decode/row_text.ts";
import { writeInteger } from "../values/digits.ts";
import { formatLsn } from "../wal/lsn.ts";
import { Snippet } from "./format.ts";
import { writeJsonString } from "./json_string.ts";
import { JsonColumn, NULL, snippet } from "./wal2json_columns.ts";
import { type List, RowLists, writeLists } from "./wal2json_lists.ts";
import type { Wal2jsonOptions } from "./wal2json_options.ts";
import { Depth, Spacing } from "./wal2json_spacing.ts";
import {
  type Message,
  type RowChanges,
  type Wal2jsonVersion,
  writeCommitTime,
} from "./wal2json_version.ts";

/** The fixed text of an object, round its own members and those of its changes. */
interface Frame {
  /** From the name `change` to where the first change would start, less the last byte. */
  readonly opening: Snippet;
  readonly lastByte: number;
  /** That byte and the indentation of a change. It is as long as the indentation and a comma. */
  readonly firstLead: Uint8Array;
  readonly changeEnd: Snippet;
  readonly closing: Snippet;
}

/** What the tables that have the same list of columns share. */
interface SharedColumns {
  readonly columns: readonly JsonColumn[];
  readonly newRow: RowLists;
  /** By the positions of the identity's columns. */
  readonly oldKeys: Map<string, RowLists>;
}

const KINDS = ["insert", "update", "delete", "truncate", "message"];
const MESSAGE = KINDS.indexOf("message");
const NOWHERE = -1;
const encoder = new TextEncoder();

export class Version1 implements Wal2jsonVersion {
  /** It stays empty, since changes do not repeat their transaction's members. */
  readonly stamp = new ByteWriter(0);
  readonly #options: Wal2jsonOptions;
  readonly #spacing: Spacing;
  readonly #transactionFrame: Frame;
  readonly #messageFrame: Frame;
  /** For each of {@link KINDS}, a change up to the end of its first member. */
  readonly #openings: readonly Snippet[];
  readonly #shared = new WeakMap<RowText["columns"], SharedColumns>();
  #frame: Frame;
  /** Where in the output the object's first change will start, until it has one. */
  #firstChangeAt = NOWHERE;

  constructor(options: Wal2jsonOptions) {
    const { "pretty-print": isPretty, "write-in-chunks": isChunked } = options.settings;
    const spacing = this.#spacing = new Spacing(isPretty);
    const indent = spacing.line(Depth.change - 1).slice(1);
    const frame = (breaksLines: boolean): Frame => {
      const newline = breaksLines ? "\n" : "";
      const opening = `${spacing.first("change", Depth.transaction)}[${newline}`;
      const listEnd = `${spacing.line(Depth.transaction).slice(1)}]`;
      return {
        opening: snippet(opening.slice(0, -1)),
        lastByte: opening.charCodeAt(opening.length - 1),
        firstLead: encoder.encode(opening.at(-1) + indent),
        changeEnd: snippet(spacing.close(Depth.change) + newline),
        closing: snippet(`${listEnd}${spacing.close(Depth.transaction)}\n`),
      };
    };
    this.#options = options;
    // Each chunk is a line, as pg_recvlogical prints it. A lone message is always one chunk.
    this.#frame = this.#transactionFrame = frame(isPretty || isChunked);
    this.#messageFrame = frame(isPretty);
    this.#openings = KINDS.map((kind) =>
      snippet(`${indent},{${spacing.first("kind", Depth.change)}"${kind}"`)
    );
  }

  beginBatch(batch: StoredBatch, out: ByteWriter): void {
    if (batch.isFirst || batch.kind === "loaded") {
      this.#firstChangeAt = NOWHERE;
      if (!this.#isPrinted(batch)) return;
      this.#frame = batch.kind === "message" ? this.#messageFrame : this.#transactionFrame;
      out.ascii("{");
      this.#writeMembers(batch, out);
      this.#frame.opening.writeTo(out);
    } else if (this.#firstChangeAt === NOWHERE) return;
    this.#firstChangeAt = out.length;
  }

  endBatch(batch: StoredBatch, out: ByteWriter): void {
    this.#mendFirstChange(out);
    if (!(batch.isLast || batch.kind === "loaded") || !this.#isPrinted(batch)) return;
    if (this.#firstChangeAt !== NOWHERE) out.byte(this.#frame.lastByte);
    this.#firstChangeAt = NOWHERE;
    this.#frame.closing.writeTo(out);
  }

  drain(out: ByteWriter, drain: () => void): void {
    this.#mendFirstChange(out);
    drain();
    if (this.#firstChangeAt !== NOWHERE) this.#firstChangeAt = out.length;
  }

  names(text: TableText): Snippet {
    return Snippet.of((out) => {
      if (this.#options.settings["include-schemas"]) {
        out.ascii(this.#spacing.next("schema", Depth.change));
        writeJsonString(text.schema, out);
      }
      out.ascii(this.#spacing.next("table", Depth.change));
      writeJsonString(text.name, out);
    });
  }

  rows(text: RowText, names: Snippet): RowChanges {
    const { identity, shape: { identityColumns } } = text;
    const { columns, newRow, oldKeys: known } = remember(this.#shared, text.columns, () => {
      const columns = text.columns.map((column) => new JsonColumn(column, this.#options));
      return { columns, newRow: this.#newRow(text, columns), oldKeys: new Map() };
    });
    const oldKeys = remember(
      known,
      identity.map(({ index }) => index).join(),
      () => this.#oldKeys(text, columns.filter(({ target }) => identity.includes(target))),
    );
    const primaryKey = this.#primaryKey(text, columns);
    const mayOmitKeys = this.#options.settings["plugin-exact"] &&
      identity.length !== identityColumns.length;
    const openings = this.#openings;
    const { changeEnd } = this.#transactionFrame;
    return {
      write(cursor, out, defer): void {
        const { action } = cursor;
        openings[action].writeTo(out);
        names.writeTo(out);
        if (action !== Action.delete) {
          text.open(cursor, false);
          newRow.write(text, out, defer);
        }
        primaryKey.writeTo(out);
        if (action !== Action.insert) {
          // If an update keeps its key, the key is read from the new row.
          if (cursor.hasOld) text.open(cursor, true);
          oldKeys.write(text, out, defer);
        }
        changeEnd.writeTo(out);
      },
      describe(template, action, hasOld): void {
        if (action !== Action.insert && mayOmitKeys) return;
        template.text(openings[action]);
        template.name(names);
        if (action !== Action.delete) newRow.describe(template, false);
        template.text(primaryKey);
        // A delete has no new tuple to open, so without an old one the kernel declines it.
        if (action !== Action.insert) oldKeys.describe(template, hasOld);
        template.text(changeEnd);
      },
    };
  }

  writeTruncate(names: Snippet, _cursor: EntryCursor, out: ByteWriter): void {
    this.#openings[Action.truncate].writeTo(out);
    names.writeTo(out);
    this.#frame.changeEnd.writeTo(out);
  }

  writeMessage(message: Message, writeContent: () => void, out: ByteWriter): void {
    const spacing = this.#spacing;
    this.#openings[MESSAGE].writeTo(out);
    out.ascii(`${spacing.next("transactional", Depth.change)}${message.isTransactional}`);
    out.ascii(spacing.next("prefix", Depth.change));
    writeJsonString(message.prefix, out);
    out.ascii(spacing.next("content", Depth.change));
    writeContent();
    this.#frame.changeEnd.writeTo(out);
  }

  /** A transaction has an object even if it has no change. */
  #isPrinted({ kind, block }: StoredBatch): boolean {
    return kind === "rows" || block.length > 0;
  }

  #mendFirstChange(out: ByteWriter): void {
    const at = this.#firstChangeAt;
    if (at === NOWHERE || out.length === at) return;
    const lead = this.#frame.firstLead;
    for (let index = 0; index < lead.length; index++) out.bytes[at + index] = lead[index];
    this.#firstChangeAt = NOWHERE;
  }

  /** Writes the members before `change`, each with the comma that follows it. */
  #writeMembers({ kind, database, transaction }: StoredBatch, out: ByteWriter): void {
    const { settings } = this.#options;
    const member = (name: string, writeValue: () => void, isKnown = kind === "rows"): void => {
      out.ascii(this.#spacing.first(name, Depth.transaction));
      if (isKnown) writeValue();
      else NULL.writeTo(out);
      out.ascii(",");
    };
    if (settings["include-database"]) {
      member("database", () => writeJsonString(encoder.encode(database.name), out), true);
    }
    if (kind === "message") return;
    if (settings["include-xids"]) member("xid", () => writeInteger(transaction.xid, out));
    if (settings["include-lsn"]) {
      member("nextlsn", () => out.ascii(`"${formatLsn(transaction.endLsn)}"`), true);
    }
    if (settings["include-timestamp"]) member("timestamp", () => writeCommitTime(transaction, out));
    if (settings["include-origin"]) member("origin", () => writeInteger(transaction.origin, out));
  }

  #newRow(text: RowText, columns: readonly JsonColumn[]): RowLists {
    const { settings } = this.#options;
    const { comma } = this.#spacing;
    const label = (name: string): string => this.#spacing.next(`column${name}`, Depth.change);
    const lists = [{ label: label("names"), writeItem: writeName }, ...this.#types(text, label)];
    if (settings["include-column-positions"]) {
      lists.push({ label: label("positions"), writeItem: writePosition });
    }
    if (settings["include-not-null"]) {
      // The plugin fills this list only along with the types.
      const isEmpty = settings["plugin-exact"] && !settings["include-types"];
      lists.push({ label: label("optionals"), writeItem: isEmpty ? undefined : writeIsOptional });
    }
    if (settings["include-default"]) {
      const writeItem: List["writeItem"] = (column, out) => column.writeDefault(text, out);
      lists.push({ label: label("defaults"), writeItem });
    }
    const valuesLabel = label("values");
    return new RowLists(columns, { lists, comma, valuesLabel, closing: "", omitsNulls: false });
  }

  #oldKeys(text: RowText, columns: readonly JsonColumn[]): RowLists {
    const spacing = this.#spacing;
    const label = (name: string): string => spacing.next(`key${name}`, Depth.key);
    const opening = `${spacing.next("oldkeys", Depth.change)}{${
      spacing.first("keynames", Depth.key)
    }`;
    return new RowLists(columns, {
      lists: [{ label: opening, writeItem: writeName }, ...this.#types(text, label)],
      comma: spacing.comma,
      valuesLabel: label("values"),
      closing: spacing.close(Depth.key),
      // The plugin does this, so that a whole old row with a NULL also matches rows that have a value.
      omitsNulls: this.#options.settings["plugin-exact"],
    });
  }

  /** The `pk` member, or nothing. The plugin has it only if that key is the default replica identity. */
  #primaryKey(text: RowText, columns: readonly JsonColumn[]): Snippet {
    const { settings } = this.#options;
    const spacing = this.#spacing;
    const { replicaIdentity, identityColumns } = text.shape;
    const key = columns.filter(({ target }) => identityColumns.includes(target.index));
    return Snippet.of((out) => {
      if (!settings["include-pk"] || replicaIdentity !== "default" || key.length === 0) return;
      const lists: List[] = [{
        label: `${spacing.next("pk", Depth.change)}{${spacing.first("pknames", Depth.key)}`,
        writeItem: writeName,
      }, {
        label: spacing.next("pktypes", Depth.key),
        writeItem: settings["include-types"] ? typeWriter(text) : undefined,
      }];
      writeLists({ lists, comma: spacing.comma }, key, out);
      out.ascii(spacing.close(Depth.key));
    });
  }

  /** The lists of types and of their OIDs, as far as they are wanted. */
  #types(text: RowText, label: (name: string) => string): List[] {
    const { settings } = this.#options;
    const lists: List[] = [];
    if (settings["include-types"]) {
      lists.push({ label: label("types"), writeItem: typeWriter(text) });
    }
    if (settings["include-type-oids"]) {
      lists.push({ label: label("typeoids"), writeItem: writeOid });
    }
    return lists;
  }
}

function typeWriter(text: RowText): List["writeItem"] {
  return (column, out) => column.writeType(text, out);
}

function writeName(column: JsonColumn, out: ByteWriter): void {
  column.writeName(out);
}

function writeOid({ typeOid }: JsonColumn, out: ByteWriter): void {
  writeInteger(typeOid, out);
}

function writePosition({ target }: JsonColumn, out: ByteWriter): void {
  writeInteger(target.index + 1, out);
}

function writeIsOptional({ target }: JsonColumn, out: ByteWriter): void {
  out.ascii(`${!target.column.notNull}`);
}

// Version 2 of wal2json's format: a JSON object on a line for each change.

import type { StoredBatch, Transaction } from "../decode/change_batch.ts";
import { Action, EntryCursor, IS_REWRITTEN } from "../decode/entry.ts";
import type { RowText, TableText } from "../decode/row_text.ts";
import type { WarningHandler } from "../base/errors.ts";
import { ByteWriter } from "../base/byte_writer.ts";
import { LARGE_BYTES, slicesOf } from "../base/large.ts";
import { remember } from "../base/remember.ts";
import { printTimestamptz } from "../values/datetime.ts";
import { writeInteger } from "../values/digits.ts";
import { JSON_ESCAPES } from "../values/quoting.ts";
import { formatLsn } from "../wal/lsn.ts";
import {
  type Defer,
  type Format,
  FormatStream,
  isTruncateWanted,
  Snippet,
  TableWarnings,
} from "./format.ts";
import { RowKernel } from "./kernel/row_kernel.ts";
import type { Template } from "./kernel/template.ts";
import type { FormatOptions } from "./options.ts";
import type { Selection } from "../decode/table_choice.ts";
import { TablePlans } from "./table_plans.ts";
import { deferJsonString, JsonRows, type KnownMembers, writeJsonString } from "./wal2json_rows.ts";
import { Wal2jsonOptions } from "./wal2json_options.ts";

const snippet = (text: string): Snippet => Snippet.of((out) => out.ascii(text));
/** By {@link Action}. */
const OPENINGS = [..."IUDT"].map((letter) => snippet(`{"action":"${letter}"`));
const BEGIN = snippet('{"action":"B"');
const COMMIT = snippet('{"action":"C"');
const MESSAGE = snippet('{"action":"M"');
const COLUMNS = snippet(',"columns":[');
const IDENTITY = snippet(',"identity":[');
const CLOSING = snippet("}\n");

function databaseMember(name: string): Snippet {
  return Snippet.of((out) => {
    out.ascii(',"database":');
    writeJsonString(new TextEncoder().encode(name), out);
  });
}

interface NamePlan {
  readonly text: TableText;
  readonly names: Snippet;
}

interface RowPlan extends NamePlan {
  readonly text: RowText;
  readonly rows: JsonRows;
}

export class Wal2json implements Format {
  readonly selection: Selection;
  readonly #options: Wal2jsonOptions;
  readonly #warnings: TableWarnings;
  readonly #plans = new TablePlans({
    selects: (table) => this.takesAll || this.selection.selects(table),
    planNames: (text) => this.#planNames(text),
    planRows: (text) => this.#planRows(text),
  });
  readonly #kernel = new RowKernel<RowPlan>(JSON_ESCAPES, this.#describe.bind(this));
  readonly #members: KnownMembers = new WeakMap();
  readonly #databaseMembers = new Map<string, Snippet>();
  readonly #cursor = new EntryCursor();
  /** The members that every object of the current transaction has. */
  readonly #stamp = new ByteWriter(128);
  readonly #time = new DataView(new ArrayBuffer(8));
  /** That of the batch being written. */
  #defer: Defer | undefined;

  /** @param takesAll Whether its batches have only chosen tables, which its options alone may not name. */
  constructor(
    options: FormatOptions,
    onWarning?: WarningHandler,
    private readonly takesAll = false,
  ) {
    this.#options = new Wal2jsonOptions(options);
    this.#warnings = new TableWarnings(onWarning);
    this.selection = this.#options.selection;
  }

  write(batch: StoredBatch, out: ByteWriter, drain?: () => void, defer?: Defer): void {
    this.#defer = defer;
    const { transaction } = batch;
    const { actions, origins, settings } = this.#options;
    if (origins.has(transaction.origin)) return;
    const isFramed = settings["include-transaction"] && batch.kind === "rows";
    if (batch.isFirst) {
      this.#plans.begin(batch);
      this.#setStamp(batch);
      if (isFramed) this.#frame(BEGIN, transaction, out);
    }
    this.#kernel.load(batch, this.#plans, this.#stamp);
    for (const cursor = batch.entries(this.#cursor); this.#kernel.next(cursor, out, drain);) {
      if (cursor.origin !== 0 && origins.has(cursor.origin)) continue;
      const { action } = cursor;
      const table = action === Action.message ? undefined : this.#plans.names(cursor.table);
      if (action === Action.message) this.#message(batch, out);
      else if (!table) continue;
      else if (action === Action.rewrite) this.#rewrite(table, out);
      else if (actions[action] && this.#isWanted()) this.#change(table, action, out);
    }
    if (batch.isLast && isFramed) this.#frame(COMMIT, transaction, out);
  }

  /** Whether the options ask for the row change or truncate at the cursor, by what caused it. */
  #isWanted(): boolean {
    const { action, flags } = this.#cursor;
    if (action === Action.truncate) return isTruncateWanted(this.selection, flags);
    return this.selection.wantsRewrites || !(flags & IS_REWRITTEN);
  }

  /** A rewrite is printed as a truncate, and its rows follow as inserts. */
  #rewrite(table: NamePlan, out: ByteWriter): void {
    if (this.selection.wantsRewrites && this.#cursor.flags & IS_REWRITTEN) {
      this.#change(table, Action.truncate, out);
    } else this.#warnings.rewrite(table.text);
  }

  #change({ text, names }: NamePlan, action: number, out: ByteWriter): void {
    const cursor = this.#cursor;
    const { hasOld } = cursor;
    const rows = action === Action.truncate ? undefined : this.#plans.rows(cursor.table).rows;
    if (rows && action !== Action.insert && !hasOld && text.shape.identityColumns.length === 0) {
      return this.#warnings.once(
        "CHANGE_WITHOUT_KEY",
        text,
        "it has no replica identity, so updates and deletes are left out",
      );
    }
    this.#open(OPENINGS[action], out);
    this.#lsn(out);
    names.writeTo(out);
    if (rows && action !== Action.delete) {
      COLUMNS.writeTo(out);
      rows.writeColumns(cursor, out, this.#defer);
    }
    if (rows && action !== Action.insert) {
      IDENTITY.writeTo(out);
      rows.writeIdentity(cursor, out, this.#defer);
    }
    rows?.primaryKey.writeTo(out);
    CLOSING.writeTo(out);
  }

  /** What {@link write} gives for a change, as a template for the kernel. */
  #describe(template: Template, plan: RowPlan, action: number, hasOld: boolean): void {
    const { text, names, rows } = plan;
    const { actions, settings } = this.#options;
    const lacksKey = action !== Action.insert && !hasOld && text.shape.identityColumns.length === 0;
    if (!actions[action] || lacksKey || settings["include-lsn"]) return;
    template.text(OPENINGS[action]);
    template.stamp();
    template.name(names);
    if (action !== Action.delete) {
      template.text(COLUMNS);
      rows.describeColumns(template);
    }
    if (action !== Action.insert) {
      template.text(IDENTITY);
      // A delete has no new tuple to open, so without an old one the kernel declines it.
      rows.describeIdentity(template, hasOld);
    }
    template.text(rows.primaryKey, CLOSING);
  }

  #message({ kind, texts }: StoredBatch, out: ByteWriter): void {
    const { bytes, newStart, oldStart, oldEnd, flags: encoding } = this.#cursor;
    const prefix = texts.messageText(bytes.subarray(newStart, oldStart), encoding);
    if (!this.#options.wantsMessage(new TextDecoder().decode(prefix))) return;
    this.#open(MESSAGE, out);
    this.#lsn(out);
    out.ascii(`,"transactional":${kind === "rows"},"prefix":`);
    writeJsonString(prefix, out);
    out.ascii(',"content":');
    const content = texts.messageContent(bytes.subarray(oldStart, oldEnd), encoding);
    if (this.#defer && content.length >= LARGE_BYTES) {
      deferJsonString(slicesOf(content), out, this.#defer);
    } else writeJsonString(content, out);
    CLOSING.writeTo(out);
  }

  #frame(opening: Snippet, { commitLsn, endLsn }: Transaction, out: ByteWriter): void {
    this.#open(opening, out);
    if (this.#options.settings["include-lsn"]) {
      out.ascii(`,"lsn":"${formatLsn(commitLsn)}","nextlsn":"${formatLsn(endLsn)}"`);
    }
    CLOSING.writeTo(out);
  }

  #open(opening: Snippet, out: ByteWriter): void {
    const stamp = this.#stamp;
    opening.writeTo(out);
    out.copy(stamp.bytes, stamp.view, 0, stamp.length);
  }

  #lsn(out: ByteWriter): void {
    if (this.#options.settings["include-lsn"]) out.ascii(`,"lsn":"${formatLsn(this.#cursor.lsn)}"`);
  }

  #setStamp({ kind, database, transaction }: StoredBatch): void {
    const { xid, time, origin, originTime } = transaction;
    const { settings } = this.#options;
    const out = this.#stamp;
    // Loaded rows, and a message outside any transaction, have null for each.
    const member = (name: string): boolean => {
      out.ascii(kind === "rows" ? `,"${name}":` : `,"${name}":null`);
      return kind === "rows";
    };
    out.length = 0;
    if (settings["include-database"]) {
      remember(this.#databaseMembers, database.name, () => databaseMember(database.name)).writeTo(
        out,
      );
    }
    if (settings["include-xids"] && member("xid")) writeInteger(xid, out);
    if (settings["include-timestamp"] && member("timestamp")) {
      this.#time.setBigInt64(0, originTime ?? time, true);
      out.ascii('"');
      printTimestamptz(new Uint8Array(this.#time.buffer), this.#time, 0, 8, out);
      out.ascii('"');
    }
    if (settings["include-origin"] && member("origin")) writeInteger(origin, out);
  }

  #planNames(text: TableText): NamePlan {
    const names = Snippet.of((out) => {
      if (this.#options.settings["include-schemas"]) {
        out.ascii(',"schema":');
        writeJsonString(text.schema, out);
      }
      out.ascii(',"table":');
      writeJsonString(text.name, out);
    });
    return { text, names };
  }

  #planRows(text: RowText): RowPlan {
    const rows = new JsonRows(text, this.#options.settings, this.#members);
    return { names: this.#planNames(text).names, text, rows };
  }
}

/**
 * Writes changes as the wal2json plugin does with `format-version=2`.
 *
 * @example
 * ```ts
 * import { ChangeStream, openCatalog, Wal2jsonStream } from "@walsieve/walsieve";
 *
 * const catalog = await openCatalog("fixtures/demo/shop.snapshot");
 * const file = await Deno.open("fixtures/demo/shop.wal.gz");
 * const lines = file.readable.pipeThrough(new DecompressionStream("gzip"))
 *   .pipeThrough(new ChangeStream({ catalog }))
 *   .pipeThrough(new Wal2jsonStream({ "add-tables": "public.customer" }));
 * console.log(await new Response(lines).text());
 * ```
 */
export class Wal2jsonStream extends FormatStream {
  /** Takes the plugin's options, and a handler for warnings of what the format leaves out. */
  constructor(options: FormatOptions = {}, onWarning?: WarningHandler) {
    super(new Wal2json(options, onWarning), onWarning);
  }
}

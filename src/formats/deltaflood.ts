// The deltaflood format: a line for each change, of names and values between tabs.

import { bytesOfName, nameOfBytes, qualifyName, quoteName, TypeOid } from "../catalog/sql_names.ts";
import type { StoredBatch } from "../decode/change_batch.ts";
import { Action, EntryCursor, IS_REWRITTEN, TruncateFlag } from "../decode/entry.ts";
import type { Pieces } from "../decode/large_text.ts";
import { Presence, type RowText, type TableText, type TextColumn } from "../decode/row_text.ts";
import { usageError, type WarningHandler } from "../base/errors.ts";
import { remember } from "../base/remember.ts";
import { ByteWriter } from "../base/byte_writer.ts";
import { writeInteger } from "../values/digits.ts";
import { formatLsn } from "../wal/lsn.ts";
import { escaperFor, escapesFor } from "./deltaflood_escapes.ts";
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
import { type FormatOptions, type OptionValues, readOptions } from "./options.ts";
import { type Selection, selectionOf } from "../decode/table_choice.ts";
import { TableList } from "../decode/table_list.ts";
import { TablePlans } from "./table_plans.ts";
import { WAL2JSON_OPTIONS } from "./wal2json_options.ts";

const DEFAULTS = {
  "include-xids": true,
  // Rows have had no OIDs since PostgreSQL 12.
  "include-oids": true,
  "include-lsn": false,
  "full-name": false,
  "skip-nulls": true,
  "escape-chars": true,
  "escape-unicode": false,
  "convert-bool": true,
  "only-local": false,
  "null": "NULL",
  "separator": "\t",
  "tables": undefined,
  "plugin-exact": false,
  // The plugin does not have this, since it sees one database.
  "include-database": false,
  // The plugin has none of these. Their defaults depend on the options above them.
  "include-unchanged": true,
  "strict-names": true,
  "include-truncate": true,
  "include-rewrites": true,
  "follow-ddl": true,
};

export const DELTAFLOOD_OPTIONS: readonly string[] = Object.keys(DEFAULTS);

function readSettings(options: FormatOptions): OptionValues<typeof DEFAULTS> {
  const read = (defaults: typeof DEFAULTS): OptionValues<typeof DEFAULTS> =>
    readOptions("deltaflood", defaults, options);
  const isOn = !read(DEFAULTS)["plugin-exact"];
  const defaults = {
    ...DEFAULTS,
    "include-unchanged": isOn,
    "strict-names": isOn,
    "include-truncate": isOn,
  };
  // Both of these are printed as truncates.
  const isTruncating = isOn && read(defaults)["include-truncate"];
  return read({ ...defaults, "include-rewrites": isTruncating, "follow-ddl": isTruncating });
}

const ACTIONS = ["insert", "update", "delete", "replace", "truncate"] as const;
type Verb = typeof ACTIONS[number];

const NEWLINE = new Snippet(Uint8Array.of(0x0a));
const encoder = new TextEncoder();

interface NamePlan {
  readonly text: TableText;
  /** What each line of the table starts with. */
  readonly head: Snippet;
}

interface RowPlan extends NamePlan {
  readonly text: RowText;
  /** `label` is a separator, the name and a separator. */
  readonly columns: readonly { column: TextColumn; label: Snippet; isBool: boolean }[];
}

export class Deltaflood implements Format {
  readonly selection: Selection;
  readonly #settings: OptionValues<typeof DEFAULTS>;
  /** Escapes what has been written from a position on. */
  readonly #escape: (out: ByteWriter, start: number) => void;
  readonly #warnings: TableWarnings;
  readonly #plans = new TablePlans({
    selects: (table) => this.takesAll || this.selection.selects(table),
    planNames: (text) => this.#planNames(text),
    planRows: (text) => this.#planRows(text),
  });
  readonly #columnPlans = new WeakMap<RowText["columns"], RowPlan["columns"]>();
  readonly #databaseFields = new Map<string, Snippet>();
  readonly #cursor = new EntryCursor();
  readonly #labels: Readonly<Record<"xid" | "lsn" | "null" | "unchanged" | Verb, Snippet>>;
  /** The pseudo-columns of the transaction being written. */
  readonly #stamp = new ByteWriter(64);
  readonly #kernel: RowKernel<RowPlan>;
  /** That of the batch being written. */
  #defer: Defer | undefined;

  /** @param takesAll Whether its batches have only chosen tables, which its options alone may not name. */
  constructor(
    options: FormatOptions,
    onWarning?: WarningHandler,
    private readonly takesAll = false,
  ) {
    const foreign = Object.keys(options).find(isForWal2json);
    if (foreign) {
      throw usageError(
        `Format deltaflood has no option "${foreign}", but wal2json does`,
        `Pass --format wal2json, or use one of: ${Object.keys(DEFAULTS).join(", ")}`,
      );
    }
    const settings = this.#settings = readSettings(options);
    if (settings.separator === "") {
      throw usageError("Option separator is empty", "Give it at least one character");
    }
    const { tables, "plugin-exact": isPluginExact } = settings;
    this.selection = selectionOf({
      named: tables === undefined ? undefined : TableList.ofNames(tables, !isPluginExact),
      isPluginExact,
      hasStrictNames: settings["strict-names"],
      wantsRewrites: settings["include-rewrites"],
      wantsMessage: () => false,
      printsTruncates: settings["include-truncate"],
      followsDdl: settings["follow-ddl"],
      schemaOption: settings["full-name"] ? undefined : "full-name",
    });
    const escapes = escapesFor(settings["escape-chars"], settings["escape-unicode"]);
    this.#escape = escaperFor(escapes);
    this.#kernel = new RowKernel(escapes, this.#describe.bind(this));
    this.#warnings = new TableWarnings(onWarning);
    const verbs = ACTIONS.map((verb) => [verb, this.#fields("", "_action", verb)]);
    this.#labels = {
      ...Object.fromEntries(verbs) as Record<Verb, Snippet>,
      xid: this.#fields("", "_xid", ""),
      lsn: this.#fields("", "_lsn", ""),
      null: this.#fields(settings.null),
      unchanged: this.#fields("", "_unchanged", ""),
    };
  }

  write(batch: StoredBatch, out: ByteWriter, drain?: () => void, defer?: Defer): void {
    this.#defer = defer;
    const onlyLocal = this.#settings["only-local"];
    if (onlyLocal && batch.transaction.origin !== 0) return;
    if (batch.isFirst) this.#begin(batch);
    const labels = this.#labels;
    this.#kernel.load(batch, this.#plans, this.#stamp);
    for (const cursor = batch.entries(this.#cursor); this.#kernel.next(cursor, out, drain);) {
      const { action } = cursor;
      const names = action === Action.message ? undefined : this.#plans.names(cursor.table);
      if (!names || (onlyLocal && cursor.origin !== 0)) continue;
      if (action === Action.truncate || action === Action.rewrite) {
        this.#truncateOrRewrite(names, out);
        continue;
      }
      const rows = this.#plans.rows(cursor.table);
      if (action === Action.insert) {
        if (this.selection.wantsRewrites || !(cursor.flags & IS_REWRITTEN)) {
          this.#line(names, labels.insert, out, rows, false);
        }
      } else if (action === Action.update) {
        if (cursor.hasOld) this.#line(names, labels.replace, out, rows, true);
        this.#line(names, labels.update, out, rows, false);
      } else if (cursor.hasOld) this.#line(names, labels.delete, out, rows, true);
      else {
        this.#warnings.once(
          "CHANGE_WITHOUT_KEY",
          names.text,
          "it has no replica identity, so deletes are left out",
        );
      }
    }
  }

  #begin(batch: StoredBatch): void {
    const stamp = this.#stamp;
    this.#plans.begin(batch);
    stamp.length = 0;
    if (this.#settings["include-database"]) {
      const { name } = batch.database;
      remember(this.#databaseFields, name, () => this.#fields("", "_database", name)).writeTo(
        stamp,
      );
    }
    if (this.#settings["include-xids"]) {
      this.#labels.xid.writeTo(stamp);
      writeInteger(batch.transaction.xid, stamp);
    }
    if (this.#settings["include-lsn"]) {
      this.#labels.lsn.writeTo(stamp);
      stamp.ascii(formatLsn(batch.transaction.commitLsn));
    }
  }

  #truncateOrRewrite(names: NamePlan, out: ByteWriter): void {
    const { action, flags } = this.#cursor;
    if (action === Action.truncate && !isTruncateWanted(this.selection, flags)) return;
    const isShown = action === Action.truncate
      ? this.#settings["include-truncate"] || flags & TruncateFlag.isByDdl
      : this.selection.wantsRewrites && flags & IS_REWRITTEN;
    if (isShown) this.#line(names, this.#labels.truncate, out);
    else if (action === Action.rewrite) this.#warnings.rewrite(names.text);
    else {
      this.#warnings.once(
        "TRUNCATE_SKIPPED",
        names.text,
        "it was truncated. The option include-truncate shows that",
      );
    }
  }

  #line({ head }: NamePlan, verb: Snippet, out: ByteWriter, rows?: RowPlan, isOld = false): void {
    head.writeTo(out);
    out.copy(this.#stamp.bytes, this.#stamp.view, 0, this.#stamp.length);
    verb.writeTo(out);
    if (rows) this.#values(rows, isOld, out);
    NEWLINE.writeTo(out);
  }

  #values({ text, columns }: RowPlan, isOld: boolean, out: ByteWriter): void {
    text.open(this.#cursor, isOld);
    let unchanged: TextColumn[] | undefined;
    for (let index = 0; index < columns.length; index++) {
      const { column, label, isBool } = columns[index];
      const presence = text.presence(column);
      if (presence === Presence.value) {
        label.writeTo(out);
        if (this.#defer && text.isLarge(column)) {
          this.#defer(this.#escaped(text.pieces(column)));
          continue;
        }
        const start = out.length;
        text.print(column, out);
        if (isBool) out.bytes[start] = out.bytes[start] === 0x74 ? 0x31 : 0x30;
        else if (!column.isPlain) this.#escape(out, start);
      } else if (presence === Presence.unchanged) (unchanged ??= []).push(column);
      else if (!this.#settings["skip-nulls"]) {
        label.writeTo(out);
        this.#labels.null.writeTo(out);
      }
    }
    if (unchanged) this.#nameUnchanged(text, unchanged, out);
  }

  *#escaped(text: Pieces): Pieces {
    const out = new ByteWriter();
    for (const piece of text) {
      out.length = 0;
      out.append(piece);
      this.#escape(out, 0);
      yield out.written();
    }
  }

  /** Lists the long values that an update left unchanged. Left out silently, they would look like NULL. */
  #nameUnchanged(text: RowText, columns: readonly TextColumn[], out: ByteWriter): void {
    if (this.#settings["include-unchanged"]) {
      const names = columns.map(({ name }) => quoteName(nameOfBytes(name), text.major));
      this.#labels.unchanged.writeTo(out);
      const start = out.length;
      out.append(bytesOfName(names.join(",")));
      this.#escape(out, start);
    } else if (this.#settings["skip-nulls"]) {
      this.#warnings.once(
        "VALUE_UNCHANGED",
        text,
        "long values that an update did not change are left out, just as NULL is. " +
          "The option include-unchanged names them",
      );
    }
  }

  /** What {@link write} gives for a change, as a template for the kernel. */
  #describe(template: Template, { head, columns }: RowPlan, action: number, hasOld: boolean): void {
    const labels = this.#labels;
    const line = (verb: Snippet, isOld: boolean): void => {
      template.name(head);
      template.stamp();
      template.text(verb);
      template.open(isOld);
      for (const { column, label, isBool } of columns) {
        const ifNull = this.#settings["skip-nulls"] ? [] : [label, labels.null];
        template.value(column, { label, ifNull, bool: isBool ? "boolDigit" : undefined });
      }
      template.text(NEWLINE);
    };
    if (action === Action.insert) line(labels.insert, false);
    else if (action === Action.update) {
      if (hasOld) line(labels.replace, true);
      line(labels.update, false);
    } else if (hasOld) line(labels.delete, true);
  }

  #planNames(text: TableText): NamePlan {
    const qualified = (): Uint8Array =>
      bytesOfName(qualifyName(nameOfBytes(text.schema), nameOfBytes(text.name), text.major));
    const more = this.#settings["full-name"] ? ["_qualified_table", qualified()] : [];
    return { text, head: this.#fields("_table", text.name, ...more) };
  }

  #planRows(text: RowText): RowPlan {
    const columns = remember(this.#columnPlans, text.columns, () =>
      text.columns.map((column) => ({
        column,
        label: this.#fields("", column.name, ""),
        isBool: this.#settings["convert-bool"] && column.column.type?.oid === TypeOid.bool,
      })));
    return { head: this.#planNames(text).head, text, columns };
  }

  /** Escaped fields, with separators between them. */
  #fields(...fields: (string | Uint8Array)[]): Snippet {
    return Snippet.of((out) => {
      for (const [index, field] of fields.entries()) {
        if (index > 0) out.append(encoder.encode(this.#settings.separator));
        const start = out.length;
        out.append(typeof field === "string" ? encoder.encode(field) : field);
        this.#escape(out, start);
      }
    });
  }
}

/**
 * Writes changes as the lines of the deltaflood plugin.
 *
 * @example
 * ```ts
 * import { ChangeStream, DeltafloodStream, openCatalog } from "@walsieve/walsieve";
 *
 * const catalog = await openCatalog("fixtures/demo/shop.snapshot");
 * const file = await Deno.open("fixtures/demo/shop.wal.gz");
 * const lines = file.readable.pipeThrough(new DecompressionStream("gzip"))
 *   .pipeThrough(new ChangeStream({ catalog }))
 *   .pipeThrough(new DeltafloodStream({ tables: "customer", "include-xids": false }));
 * console.log(await new Response(lines).text());
 * ```
 */
export class DeltafloodStream extends FormatStream {
  /** Takes the plugin's options, and a handler for warnings of what the format leaves out. */
  constructor(options: FormatOptions = {}, onWarning?: WarningHandler) {
    super(new Deltaflood(options, onWarning), onWarning);
  }
}

function isForWal2json(spelling: string): boolean {
  const name = spelling.replaceAll("_", "-");
  return WAL2JSON_OPTIONS.includes(name) && !Object.hasOwn(DEFAULTS, name);
}

// The json format: an object on a line for each change, with rows by column name. See docs/reference/json.md.

import type { ByteWriter } from "../../base/byte_writer.ts";
import { isSameBytes } from "../../base/bytes.ts";
import type { WarningHandler } from "../../base/errors.ts";
import type { StoredBatch } from "../../decode/change_batch.ts";
import { Action, EntryCursor, IS_REWRITTEN } from "../../decode/entry.ts";
import { Positions } from "../../decode/position.ts";
import type { RowText, TableText } from "../../decode/row_text.ts";
import { type Selection, selectionOf } from "../../decode/table_choice.ts";
import {
  type Defer,
  DRAIN_BYTES,
  type Format,
  FormatStream,
  isTruncateWanted,
  Snippet,
  TableWarnings,
} from "../format.ts";
import { RowKernel } from "../kernel/row_kernel.ts";
import type { Template } from "../kernel/template.ts";
import { type FormatOptions, type OptionValues, readOptions } from "../options.ts";
import { TablePlans } from "../table_plans.ts";
import { ChangedRows, type TableMembers } from "./changed_rows.ts";
import { jsonColumn } from "./row_writer.ts";
import { Stamp } from "./stamp.ts";
import { describeTable, writeTableNames } from "./tables.ts";

const DEFAULTS = {
  "include-schema-changes": true,
  "include-messages": false,
  "only-local": false,
  "include-database": true,
  "strict-names": true,
  "include-rewrites": true,
  "follow-ddl": true,
};

export const JSON_OPTIONS: readonly string[] = Object.keys(DEFAULTS);

const snippet = (text: string): Snippet => Snippet.of((out) => out.ascii(text));
const opening = (op: string): Snippet => snippet(`{"op":"${op}"`);
/** By {@link Action}. */
const STREAMED = ["insert", "update", "delete", "truncate"].map(opening);
const LOADED = STREAMED.with(Action.insert, opening("load"));
const [SCHEMA, MESSAGE] = ["schema", "message"].map(opening);
const POSITION_END = snippet('"');
const NO_ROWS = snippet(',"key":null,"before":null,"after":null,"unchanged":[]}\n');
const MESSAGE_COLUMNS = ["prefix", "content"].map((name) =>
  jsonColumn(new TextEncoder().encode(name))
);

interface NamePlan {
  readonly text: TableText;
  readonly names: Snippet;
}

interface RowPlan extends NamePlan {
  readonly text: RowText;
  readonly members: TableMembers;
}

export class JsonLines implements Format {
  readonly selection: Selection;
  readonly #settings: OptionValues<typeof DEFAULTS>;
  readonly #warnings: TableWarnings;
  readonly #plans = new TablePlans({
    selects: (table) => this.takesAll || this.selection.selects(table),
    planNames: (text): NamePlan => ({ text, names: namesOf(text) }),
    planRows: (text): RowPlan => ({
      text,
      names: namesOf(text),
      members: this.#rows.membersOf(text),
    }),
  });
  /** One for {@link STREAMED} and one for {@link LOADED}, since a template has its line's opening. */
  readonly #kernels = new Map<readonly Snippet[], RowKernel<RowPlan>>();
  readonly #rows = new ChangedRows();
  readonly #cursor = new EntryCursor();
  readonly #positions = new Positions();
  readonly #stamp: Stamp;

  /** @param takesAll Whether its batches have only chosen tables, which its options alone may not name. */
  constructor(
    options: FormatOptions,
    onWarning?: WarningHandler,
    private readonly takesAll = false,
  ) {
    const settings = this.#settings = readOptions("json", DEFAULTS, options);
    this.#warnings = new TableWarnings(onWarning);
    this.#stamp = new Stamp(settings["include-database"]);
    this.selection = selectionOf({
      hasStrictNames: settings["strict-names"],
      wantsRewrites: settings["include-rewrites"],
      wantsMessage: () => settings["include-messages"],
      printsTruncates: true,
      namesRoots: true,
      printsSchemaChanges: settings["include-schema-changes"],
      followsDdl: settings["follow-ddl"],
    });
  }

  write(batch: StoredBatch, out: ByteWriter, drain?: () => void, defer?: Defer): void {
    const onlyLocal = this.#settings["only-local"];
    if (onlyLocal && batch.transaction.origin !== 0) return;
    if (batch.isFirst) this.#begin(batch, out, drain);
    const openings = batch.kind === "loaded" ? LOADED : STREAMED;
    const kernel = this.#kernels.get(openings) ?? this.#newKernel(openings);
    kernel.load(batch, this.#plans, this.#stamp.text);
    this.#rows.writer.redirect(out, defer);
    for (const cursor = batch.entries(this.#cursor); kernel.next(cursor, out, drain);) {
      this.#positions.advance(cursor);
      if (onlyLocal && cursor.origin !== 0) continue;
      const { action } = cursor;
      const table = action === Action.message ? undefined : this.#plans.names(cursor.table);
      if (action === Action.message) this.#message(batch, out);
      else if (!table) continue;
      else if (action === Action.truncate || action === Action.rewrite) this.#truncate(table, out);
      else this.#rowChange(openings[action], out, defer);
    }
  }

  #begin(batch: StoredBatch, out: ByteWriter, drain?: () => void): void {
    this.#plans.begin(batch);
    this.#positions.begin(batch);
    this.#stamp.set(batch, this.#positions);
    if (batch.redefined && this.#settings["include-schema-changes"]) {
      this.#schemaChanges(batch, out, drain);
    }
  }

  /** A commit can redefine a table in ways that no line shows, as by giving it a new file. */
  #schemaChanges({ redefined, texts }: StoredBatch, out: ByteWriter, drain?: () => void): void {
    for (const { before, after } of redefined!) {
      const [old, current] = [before, after].map((shape) => shape && texts.names(shape));
      const [oldJson, json] = [old, current].map((text) => text && describeTable(text));
      if (oldJson && json && isSameBytes(oldJson, json)) continue;
      const table = (current ?? old)!;
      this.#positions.advanceToSchemaChange(table.shape.oid);
      this.#head(SCHEMA, namesOf(table), out);
      out.ascii(',"key":null');
      for (const [name, description] of [["before", oldJson], ["after", json]] as const) {
        out.ascii(`,"${name}":${description ? "" : "null"}`);
        if (description) out.append(description);
      }
      out.ascii(',"unchanged":[]}\n');
      if (out.length >= DRAIN_BYTES) drain?.();
    }
  }

  /** A rewrite is printed as a truncate, and its rows follow as inserts. */
  #truncate({ text, names }: NamePlan, out: ByteWriter): void {
    const { action, flags } = this.#cursor;
    if (action === Action.truncate && !isTruncateWanted(this.selection, flags)) return;
    if (action === Action.rewrite && !(this.selection.wantsRewrites && flags & IS_REWRITTEN)) {
      return this.#warnings.rewrite(text);
    }
    this.#head(STREAMED[Action.truncate], names, out);
    NO_ROWS.writeTo(out);
  }

  #rowChange(opening: Snippet, out: ByteWriter, defer: Defer | undefined): void {
    const cursor = this.#cursor;
    if (cursor.flags & IS_REWRITTEN && !this.selection.wantsRewrites) return;
    const { text, names, members } = this.#plans.rows(cursor.table);
    if (!namesItsRow(members, cursor.action, cursor.hasOld)) {
      const what =
        "it has no replica identity, so updates and deletes do not say which row they change";
      this.#warnings.once("CHANGE_WITHOUT_KEY", text, what);
    }
    this.#head(opening, names, out);
    this.#rows.write(members, cursor, defer);
  }

  #message({ texts }: StoredBatch, out: ByteWriter): void {
    if (!this.#settings["include-messages"]) return;
    const { bytes, newStart, oldStart, oldEnd, flags: encoding } = this.#cursor;
    const prefix = texts.messageText(bytes.subarray(newStart, oldStart), encoding);
    const content = texts.messageContent(bytes.subarray(oldStart, oldEnd), encoding);
    this.#head(MESSAGE, undefined, out);
    this.#rows.writer.writeRow("message", MESSAGE_COLUMNS, [prefix, content]);
    this.#rows.writer.endLine();
  }

  #head(opening: Snippet, names: Snippet | undefined, out: ByteWriter): void {
    const { bytes, view, length } = this.#stamp.text;
    opening.writeTo(out);
    names?.writeTo(out);
    out.copy(bytes, view, 0, length);
    this.#positions.writeRecordPart(out);
    POSITION_END.writeTo(out);
  }

  #newKernel(openings: readonly Snippet[]): RowKernel<RowPlan> {
    // What `write` gives for a row change, as a template.
    const describe = (template: Template, plan: RowPlan, action: number, hasOld: boolean): void => {
      if (!namesItsRow(plan.members, action, hasOld)) return;
      template.text(openings[action]);
      template.name(plan.names);
      template.stamp();
      template.position();
      template.text(POSITION_END);
      this.#rows.describe(template, plan.members, action, hasOld);
    };
    // Values come to the kernel as finished JSON, so it has nothing more to escape.
    const kernel = new RowKernel([], describe, this.#positions);
    this.#kernels.set(openings, kernel);
    return kernel;
  }
}

function namesOf(text: TableText): Snippet {
  return Snippet.of((out) => {
    out.ascii(",");
    writeTableNames(text, out);
  });
}

/** False only if old rows are turned off for a table that has no key. */
function namesItsRow({ key }: TableMembers, action: number, hasOld: boolean): boolean {
  return hasOld || action === Action.insert || (action === Action.update && key !== undefined);
}

/**
 * Writes a JSON object on a line for each change, as `walsieve changes --format json` does.
 *
 * @example
 * ```ts
 * import { ChangeStream, JsonStream, openCatalog } from "@walsieve/walsieve";
 *
 * const catalog = await openCatalog("fixtures/demo/shop.snapshot");
 * const file = await Deno.open("fixtures/demo/shop.wal.gz");
 * const lines = file.readable.pipeThrough(new DecompressionStream("gzip"))
 *   .pipeThrough(new ChangeStream({ catalog }))
 *   .pipeThrough(new JsonStream({ "include-schema-changes": false }));
 * console.log(await new Response(lines).text());
 * ```
 */
export class JsonStream extends FormatStream {
  /** Takes the format's options, and a handler for warnings of what the format leaves out. */
  constructor(options: FormatOptions = {}, onWarning?: WarningHandler) {
    super(new JsonLines(options, onWarning), onWarning);
  }
}

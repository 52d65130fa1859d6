// wal2json's format. This file decides which changes are printed, and a version spells them.

import type { ByteWriter } from "../base/byte_writer.ts";
import type { WarningHandler } from "../base/errors.ts";
import { LARGE_BYTES, slicesOf } from "../base/large.ts";
import type { StoredBatch } from "../decode/change_batch.ts";
import { Action, EntryCursor, IS_REWRITTEN, TruncateFlag } from "../decode/entry.ts";
import type { RowText, TableText } from "../decode/row_text.ts";
import type { Selection } from "../decode/table_choice.ts";
import { JSON_ESCAPES } from "../values/quoting.ts";
import {
  type Defer,
  type Format,
  FormatStream,
  isTruncateWanted,
  type Snippet,
  TableWarnings,
} from "./format.ts";
import { deferJsonString, writeJsonString } from "./json_string.ts";
import { RowKernel } from "./kernel/row_kernel.ts";
import type { Template } from "./kernel/template.ts";
import type { FormatOptions } from "./options.ts";
import { TablePlans } from "./table_plans.ts";
import { Wal2jsonOptions } from "./wal2json_options.ts";
import type { RowChanges, Wal2jsonVersion } from "./wal2json_version.ts";
import { Version1 } from "./wal2json_version_1.ts";
import { Version2 } from "./wal2json_version_2.ts";

interface NamePlan {
  readonly text: TableText;
  readonly names: Snippet;
}

interface RowPlan extends NamePlan {
  readonly text: RowText;
  readonly rows: RowChanges;
}

export class Wal2json implements Format {
  readonly selection: Selection;
  readonly hasTransactionLines: boolean;
  readonly #options: Wal2jsonOptions;
  readonly #version: Wal2jsonVersion;
  readonly #warnings: TableWarnings;
  readonly #plans = new TablePlans<NamePlan, RowPlan>({
    selects: (table) => this.takesAll || this.selection.selects(table),
    planNames: (text) => ({ text, names: this.#version.names(text) }),
    planRows: (text) => {
      const names = this.#version.names(text);
      return { text, names, rows: this.#version.rows(text, names) };
    },
  });
  readonly #kernel = new RowKernel<RowPlan>(JSON_ESCAPES, this.#describe.bind(this));
  readonly #cursor = new EntryCursor();

  /** @param takesAll Whether its batches have only chosen tables, which its options alone may not name. */
  constructor(
    options: FormatOptions,
    onWarning?: WarningHandler,
    private readonly takesAll = false,
  ) {
    this.#options = new Wal2jsonOptions(options);
    this.#version = new (this.#options.version === 1 ? Version1 : Version2)(this.#options);
    this.#warnings = new TableWarnings(onWarning);
    this.selection = this.#options.selection;
    this.hasTransactionLines = this.#options.version === 1;
  }

  write(batch: StoredBatch, out: ByteWriter, drain?: () => void, defer?: Defer): void {
    const version = this.#version;
    const { origins } = this.#options;
    if (origins.has(batch.transaction.origin)) return;
    // A message outside any transaction is alone in its batch, which has no text without it.
    if (batch.kind === "message" && !this.#hasWantedMessage(batch)) return;
    if (batch.isFirst) this.#plans.begin(batch);
    version.beginBatch(batch, out);
    this.#kernel.load(batch, this.#plans, version.stamp);
    const drainBatch = drain && ((): void => version.drain(out, drain));
    for (const cursor = batch.entries(this.#cursor); this.#kernel.next(cursor, out, drainBatch);) {
      if (cursor.origin !== 0 && origins.has(cursor.origin)) continue;
      const { action } = cursor;
      const table = action === Action.message ? undefined : this.#plans.names(cursor.table);
      if (action === Action.message) this.#message(batch, out, defer);
      else if (!table) continue;
      else if (action === Action.rewrite) this.#rewrite(table, out);
      else if (action === Action.truncate) this.#truncate(table, out);
      else this.#row(table, out, defer);
    }
    version.endBatch(batch, out);
  }

  /** A rewrite is printed as a truncate, and its rows follow as inserts. */
  #rewrite({ text, names }: NamePlan, out: ByteWriter): void {
    if (this.selection.wantsRewrites && this.#cursor.flags & IS_REWRITTEN) {
      this.#version.writeTruncate(names, this.#cursor, out);
    } else this.#warnings.rewrite(text);
  }

  #truncate({ text, names }: NamePlan, out: ByteWriter): void {
    const { actions, settings } = this.#options;
    const { flags } = this.#cursor;
    if (!actions[Action.truncate] || !isTruncateWanted(this.selection, flags)) return;
    if (settings["include-truncate"] || flags & TruncateFlag.isByDdl) {
      return this.#version.writeTruncate(names, this.#cursor, out);
    }
    const what = "it was truncated. The option include-truncate shows that";
    this.#warnings.once("TRUNCATE_SKIPPED", text, what);
  }

  #row({ text }: NamePlan, out: ByteWriter, defer: Defer | undefined): void {
    const cursor = this.#cursor;
    const { action, flags, hasOld } = cursor;
    if (!this.#options.actions[action]) return;
    if (flags & IS_REWRITTEN && !this.selection.wantsRewrites) return;
    if (lacksKey(text, action, hasOld)) {
      const what = "it has no replica identity, so updates and deletes are left out";
      return this.#warnings.once("CHANGE_WITHOUT_KEY", text, what);
    }
    this.#plans.rows(cursor.table).rows.write(cursor, out, defer);
  }

  /** What {@link write} gives for a change, as a template for the kernel. */
  #describe(template: Template, { text, rows }: RowPlan, action: number, hasOld: boolean): void {
    if (!this.#options.actions[action] || lacksKey(text, action, hasOld)) return;
    rows.describe(template, action, hasOld);
  }

  #hasWantedMessage(batch: StoredBatch): boolean {
    return batch.entries(this.#cursor).next() && this.#wantedPrefix(batch) !== undefined;
  }

  /** The prefix of the message at the cursor, if the options ask for that message. */
  #wantedPrefix({ texts }: StoredBatch): Uint8Array | undefined {
    const { bytes, newStart, oldStart, flags: encoding } = this.#cursor;
    const prefix = texts.messageText(bytes.subarray(newStart, oldStart), encoding);
    return this.#options.wantsMessage(new TextDecoder().decode(prefix)) ? prefix : undefined;
  }

  #message(batch: StoredBatch, out: ByteWriter, defer: Defer | undefined): void {
    const cursor = this.#cursor;
    const prefix = this.#wantedPrefix(batch);
    if (!prefix) return;
    const stored = cursor.bytes.subarray(cursor.oldStart, cursor.oldEnd);
    // The plugin takes the content for a C string.
    const end = this.#options.settings["plugin-exact"] ? stored.indexOf(0) : -1;
    const content = batch.texts.messageContent(
      end < 0 ? stored : stored.subarray(0, end),
      cursor.flags,
    );
    const writeContent = (): void =>
      defer && content.length >= LARGE_BYTES
        ? deferJsonString(slicesOf(content), out, defer)
        : writeJsonString(content, out);
    const isTransactional = batch.kind === "rows";
    this.#version.writeMessage({ cursor, isTransactional, prefix }, writeContent, out);
  }
}

/** Whether a change is an update or a delete that cannot say which row it is for. */
function lacksKey({ shape }: TableText, action: number, hasOld: boolean): boolean {
  return action !== Action.insert && !hasOld && shape.identityColumns.length === 0;
}

/**
 * Writes changes as the wal2json plugin does. `format-version` is 2 unless it is given.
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

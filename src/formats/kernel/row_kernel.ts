// Runs the WebAssembly of rows.as for a format, which prints the changes that it declines.

import type { StoredBatch } from "../../decode/change_batch.ts";
import type { EntryCursor } from "../../decode/entry.ts";
import type { Positions } from "../../decode/position.ts";
import type { RowText } from "../../decode/row_text.ts";
import { WalsieveError } from "../../base/errors.ts";
import { ByteWriter } from "../../base/byte_writer.ts";
import { JSON_ESCAPES } from "../../values/quoting.ts";
import { viewOf } from "../../base/bytes.ts";
import { copyLiterals } from "../../wal/copy.ts";
import { inflateDatum } from "../../heap/varlena.ts";
import { instantiate } from "../../wal/wasm.ts";
import { DRAIN_BYTES } from "../format.ts";
import { KERNEL_BASE64 } from "./binary.ts";
import { type DescribePlan, type Drafts, TemplateStore } from "./template_store.ts";

/** The functions of rows.as, which documents them. */
interface Loops {
  begin(tableCount: number, stampBytes: number, origin: number): void;
  writeChanges(from: number, end: number): number;
  writtenBytes(): number;
}

const CONSTANTS = [
  "ESCAPES",
  "STRING_ESCAPES",
  "POSITION",
  "STAMP",
  "STAMP_BYTES",
  "TABLES",
  "MAX_TABLES",
  "INPUT",
  "INPUT_BYTES",
  "PRINTED",
  "PRINTED_BYTES",
  "OUTPUT",
  "FULL_BYTES",
  "TEMPLATES",
  "TEMPLATES_BYTES",
] as const;
type Layout = Readonly<Record<typeof CONSTANTS[number], number>>;

export class RowKernel<Plan extends { readonly text: RowText }> {
  readonly #store: TemplateStore<Plan>;
  readonly #loops: Loops;
  readonly #layout: Layout;
  readonly #memory: Uint8Array;
  readonly #tables: Int32Array;
  readonly #view: DataView;
  #printed = new ByteWriter();
  /** Whether any table of the transaction has templates, and whether its batch is in memory. */
  #hasTemplates = false;
  #isLoaded = false;

  /**
   * @param escapes What each byte of a string is written as. Of printable ASCII, only the quote and
   * the backslash may have an escape. No byte may take over seven, even when JSON escapes it first.
   * @param describe Must give the very text that the format would write.
   * @param positions For templates that have a position. It is advanced past the changes printed here.
   */
  constructor(
    escapes: readonly (string | undefined)[],
    describe: DescribePlan<Plan>,
    private readonly positions?: Positions,
  ) {
    const host = { inflate: this.#inflate.bind(this), print: this.#print.bind(this) };
    const exports = instantiate(KERNEL_BASE64, { host });
    const { buffer } = exports.memory as WebAssembly.Memory;
    const layout = this.#layout = Object.fromEntries(
      CONSTANTS.map((name) => [name, (exports[name] as WebAssembly.Global).value]),
    ) as Layout;
    this.#loops = exports as unknown as Loops;
    this.#memory = new Uint8Array(buffer);
    this.#view = viewOf(this.#memory);
    const room = new Uint8Array(buffer, layout.TEMPLATES, layout.TEMPLATES_BYTES);
    this.#store = new TemplateStore(room, describe);
    this.#tables = new Int32Array(buffer, layout.TABLES, layout.MAX_TABLES);
    const escape = (char: string): string => escapes[char.charCodeAt(0)] || char;
    for (let byte = 0; byte < 256; byte++) {
      const char = String.fromCharCode(byte);
      this.#setEscape(layout.ESCAPES + 8 * byte, escape(char));
      const inString = JSON_ESCAPES[byte] ?? char;
      this.#setEscape(layout.STRING_ESCAPES + 8 * byte, Array.from(inString, escape).join(""));
    }
  }

  /** Takes the next batch. */
  load(batch: StoredBatch, plans: Drafts<Plan>, stamp: ByteWriter): void {
    if (batch.isFirst) this.#begin(batch, plans, stamp);
    const { bytes, view, length } = batch.block;
    this.#isLoaded = this.#hasTemplates && length <= this.#layout.INPUT_BYTES;
    if (this.#isLoaded) {
      copyLiterals(bytes, view, 0, this.#memory, this.#view, this.#layout.INPUT, length);
    }
  }

  /**
   * Prints the cursor's coming changes as far as it can, and steps to the one after them. Returns
   * false at the end of the batch. It drains as `Format.write` does.
   */
  next(cursor: EntryCursor, out: ByteWriter, drain?: () => void): boolean {
    const { OUTPUT, FULL_BYTES } = this.#layout;
    for (let mayGoOn = this.#isLoaded; cursor.nextStart < cursor.limit;) {
      if (out.length >= DRAIN_BYTES) drain?.();
      if (!mayGoOn) break;
      cursor.nextStart = this.#writeChanges(cursor);
      const written = this.#loops.writtenBytes();
      if (written > 0) out.append(this.#memory.subarray(OUTPUT, OUTPUT + written));
      mayGoOn = written >= FULL_BYTES;
    }
    return cursor.next();
  }

  #writeChanges({ nextStart, limit }: EntryCursor): number {
    const { positions } = this;
    if (!positions) return this.#loops.writeChanges(nextStart, limit);
    const view = this.#view;
    const at = this.#layout.POSITION;
    view.setUint32(at, positions.recordLow, true);
    view.setUint32(at + 4, positions.recordHigh, true);
    view.setFloat64(at + 8, positions.ordinal, true);
    const stop = this.#loops.writeChanges(nextStart, limit);
    positions.recordLow = view.getUint32(at, true);
    positions.recordHigh = view.getUint32(at + 4, true);
    positions.ordinal = view.getFloat64(at + 8, true);
    return stop;
  }

  #setEscape(at: number, text: string): void {
    for (let index = 0; index < text.length; index++) {
      this.#memory[at + index] = text.charCodeAt(index);
    }
    this.#memory[at + 7] = text.length;
  }

  #inflate(start: number, end: number, to: number): boolean {
    try {
      this.#memory.set(inflateDatum(this.#memory, start, end), to);
      return true;
    } catch (error) {
      if (error instanceof WalsieveError) return false;
      throw error;
    }
  }

  #print(table: number, attribute: number, start: number, end: number): number {
    const { print, amend } = this.#store.fallbacksAt(this.#tables[table])[attribute];
    const { PRINTED, PRINTED_BYTES } = this.#layout;
    const text = this.#printed;
    text.length = 0;
    try {
      print(this.#memory, this.#view, start, end, text);
    } catch (error) {
      if (error instanceof WalsieveError) return -1;
      throw error;
    } finally {
      // One huge value must not keep its buffer for good.
      if (text.length > PRINTED_BYTES) this.#printed = new ByteWriter();
    }
    if (text.length > PRINTED_BYTES || amend?.(text) === false) return -1;
    // Amending may have lengthened it.
    if (text.length > PRINTED_BYTES) return -1;
    copyLiterals(text.bytes, text.view, 0, this.#memory, this.#view, PRINTED, text.length);
    return text.length;
  }

  #begin(batch: StoredBatch, plans: Drafts<Plan>, stamp: ByteWriter): void {
    const { STAMP, STAMP_BYTES, MAX_TABLES } = this.#layout;
    this.#hasTemplates = false;
    if (stamp.length > STAMP_BYTES) return;
    this.#store.beginTransaction();
    const count = Math.min(batch.tables.length, MAX_TABLES);
    for (let index = 0; index < count; index++) {
      const { shape, hasRows } = batch.tables[index];
      const address = hasRows ? this.#store.placementOf(shape, plans, index) : 0;
      this.#tables[index] = address;
      this.#hasTemplates ||= address !== 0;
    }
    copyLiterals(stamp.bytes, stamp.view, 0, this.#memory, this.#view, STAMP, stamp.length);
    this.#loops.begin(count, stamp.length, batch.transaction.origin);
  }
}

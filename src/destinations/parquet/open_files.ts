// The file that each table's rows are going to, and when it ends.
//
// A file ends when its table gets another layout, when it is full, and at a roll, which ends all files
// at one point between two transactions.

import { ByteWriter } from "../../base/byte_writer.ts";
import { clock } from "../../base/clock.ts";
import type { Layout } from "./layout.ts";
import type { Spool, SpooledFile } from "./spool.ts";
import type { Spools } from "./spools.ts";

export interface Limits {
  /** A file's size before compression. */
  readonly fileBytes: number;
  readonly milliseconds: number;
}

/** A table's rows go to the spool once they come to this. */
const FRAME_BYTES = 256 * 1024;
/** All tables give up their memory each time that this much has been written. */
const MEMORY_BYTES = 8 * 2 ** 20;
/** A spool of this size, or of two files if that is more, makes a roll due. */
const SPOOL_BYTES = 512 * 2 ** 20;
const FIRST_CAPACITY = 256;

export class OpenFile {
  /** The rows that have yet to go to the spool. */
  rows = new ByteWriter(FIRST_CAPACITY);
  /** Where the last change in them starts. */
  lastChange = 0;
  isClosed = false;
  /** The last transaction that wrote to it, and its size before that. */
  transaction = -1;
  bytesBefore = 0;

  constructor(readonly layout: Layout, readonly spooled: SpooledFile) {}

  get bytes(): number {
    return this.spooled.bytes + this.rows.length;
  }
}

/** The layout of some rows, and the file that last took such rows. */
export interface Route {
  readonly layout: Layout;
  file: OpenFile | undefined;
}

export class OpenFiles {
  /** The size of all rows so far. */
  writtenBytes = 0;
  /** By folder. */
  readonly #files = new Map<string, OpenFile>();
  readonly #closed: SpooledFile[] = [];
  /** The files that end with the transaction in hand. */
  readonly #ending = new Set<OpenFile>();
  #spool: Spool | undefined;
  #startedAt = 0;
  #flushedBytes = 0;
  /** Counts transactions and loads. */
  #transaction = 0;

  constructor(private readonly spools: Spools, private readonly limits: Limits) {}

  get hasClosed(): boolean {
    return this.#closed.length > 0;
  }

  get isOld(): boolean {
    return this.#spool !== undefined && clock.now() - this.#startedAt >= this.limits.milliseconds;
  }

  /** The file for the next change. The caller appends that to its `rows`, and then calls {@link wrote}. */
  fileFor(route: Route): OpenFile {
    let { file } = route;
    if (!file || file.isClosed) file = route.file = this.#fileOf(route.layout);
    if (file.transaction !== this.#transaction) {
      file.transaction = this.#transaction;
      file.bytesBefore = file.bytes;
    } else if (file.bytes - file.bytesBefore >= this.limits.fileBytes) {
      // Only a transaction that would fill a file by itself is split. Its rest must not be kept waiting.
      this.#close(file);
      this.#ending.add(file = this.fileFor(route));
    }
    file.lastChange = file.rows.length;
    return file;
  }

  wrote(file: OpenFile): void {
    const { length } = file.rows;
    this.writtenBytes += length - file.lastChange;
    if (length >= FRAME_BYTES) this.#spoolRows(file);
    if (this.writtenBytes - this.#flushedBytes >= MEMORY_BYTES) this.flush();
  }

  /** @param isLoad The files of a load end with it, since readers wait for them. */
  endTransaction(isLoad: boolean): void {
    for (const file of isLoad ? this.#files.values() : []) {
      if (file.transaction === this.#transaction) this.#ending.add(file);
    }
    this.#transaction++;
    if (this.#ending.size > 0) this.closeFull();
    if ((this.#spool?.size ?? 0) >= Math.max(SPOOL_BYTES, 2 * this.limits.fileBytes)) this.roll();
  }

  /** Moves all rows from memory to the spool. */
  flush(): void {
    for (const file of this.#files.values()) this.#release(file);
    this.#flushedBytes = this.writtenBytes;
  }

  /** Ends the files that are full. No transaction may be in hand. */
  closeFull(): void {
    for (const file of this.#ending) this.#close(file);
  }

  roll(): void {
    for (const file of this.#files.values()) this.#close(file);
    if (this.#spool) this.#spool.isSealed = true;
    this.#spool = undefined;
  }

  /** The files that have ended since the last call, in that order. */
  takeClosed(): SpooledFile[] {
    return this.#closed.splice(0);
  }

  #fileOf(layout: Layout): OpenFile {
    const { folder } = layout.head;
    const present = this.#files.get(folder);
    if (present?.layout.signature === layout.signature) return present;
    if (present) this.#close(present);
    if (!this.#spool) this.#startedAt = clock.now();
    this.#spool ??= this.spools.create();
    const file = new OpenFile(layout, this.#spool.addFile(layout.head));
    // A file that ends in the middle of a transaction would otherwise show only a part of it for long.
    if (present?.transaction === this.#transaction) this.#ending.add(file);
    this.#files.set(folder, file);
    return file;
  }

  #spoolRows(file: OpenFile): void {
    const { spooled, rows } = file;
    if (rows.length === 0) return;
    spooled.spool.addRows(spooled, rows.written(), file.lastChange);
    rows.clear();
    if (spooled.bytes >= this.limits.fileBytes) this.#ending.add(file);
  }

  #release(file: OpenFile): void {
    this.#spoolRows(file);
    if (file.rows.bytes.length > FIRST_CAPACITY) file.rows = new ByteWriter(FIRST_CAPACITY);
  }

  #close(file: OpenFile): void {
    if (file.isClosed) return;
    this.#release(file);
    file.isClosed = true;
    this.#ending.delete(file);
    this.#files.delete(file.layout.head.folder);
    this.#closed.push(file.spooled);
  }
}

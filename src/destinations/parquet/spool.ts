// Rows wait for their Parquet files in a spool: one file for all tables, which is only appended to.
// A stream's spools are in its state folder and durable at each checkpoint, so the slot need not keep
// WAL for a file that is still growing.
//
// After a line with the format's version, a spool has frames of
//
//   CRC-32C of the rest   length of the content   file id   where the last change starts   content
//
// The first frame with an id has that file's head as JSON, and the others have its rows.

import { ByteWriter } from "../../base/byte_writer.ts";
import { isSameBytes } from "../../base/bytes.ts";
import { WalsieveError } from "../../base/errors.ts";
import { parseJson } from "../../base/json.ts";
import { disk, type DiskFile } from "../../fs/disk.ts";
import { folderOf } from "../../fs/files.ts";
import { attemptIo } from "../../fs/io_error.ts";
import { crc32c } from "../../wal/crc32c.ts";
import { FILE_HEAD, type FileHead } from "./layout.ts";
import { positionAt } from "./stamp.ts";

const FIRST_LINE = new TextEncoder().encode("walsieve parquet spool 1\n");
const Frame = { crc: 0, length: 4, fileId: 8, lastChange: 12, content: 16 } as const;
/** Small frames are gathered until they come to this. */
const WRITE_BYTES = 128 * 1024;

/** The header of the frame that is being written or read. */
const header = new ByteWriter(Frame.content);

/** A Parquet file that is yet to be published. */
export interface SpooledFile {
  readonly spool: Spool;
  /** It counts the files of its spool. */
  readonly id: number;
  readonly head: FileHead;
  /** Where each of its frames of rows starts. */
  readonly frames: number[];
  /** The size of its rows. */
  bytes: number;
}

export class Spool {
  /** With what is gathered for the next write. */
  size = 0;
  /** Set once it takes no more rows. */
  isSealed = false;
  fileCount = 0;
  /** The ids of the files that are published. */
  readonly published = new Set<number>();
  readonly #file: DiskFile;
  readonly #reader: Deno.FsFile;
  readonly #gathered = new ByteWriter(0);
  #syncedSize = 0;

  private constructor(readonly path: string, use: "new" | "update") {
    this.#file = disk.open(path, { use, mode: 0o600 });
    this.#reader = attemptIo("read", path, () => Deno.openSync(path));
  }

  static create(path: string): Spool {
    const spool = new Spool(path, "new");
    spool.#append(FIRST_LINE);
    return spool;
  }

  /** A spool that has no name, so that not even a crash leaves it behind. */
  static scratch(folder: string | undefined): Spool {
    const make = (): string => Deno.makeTempFileSync({ dir: folder, prefix: "walsieve-spool-" });
    const path = attemptIo("spool rows to", folder ?? "the temporary folder (TMPDIR)", make);
    try {
      return new Spool(path, "update");
    } finally {
      disk.remove(path);
    }
  }

  /** Opens the first `size` bytes of a spool that an earlier run has left, and finds their files. */
  static reopen(path: string, size: number): { spool: Spool; files: SpooledFile[] } {
    const spool = new Spool(path, "update");
    spool.size = spool.#syncedSize = size;
    spool.isSealed = true;
    try {
      return { spool, files: spool.#scan() };
    } catch (error) {
      spool.close();
      throw error;
    }
  }

  /** Whether every row that it will ever have is published. */
  get isSpent(): boolean {
    return this.isSealed && this.published.size === this.fileCount;
  }

  addFile(head: FileHead): SpooledFile {
    const id = this.fileCount++;
    this.#addFrame(id, new TextEncoder().encode(JSON.stringify(head)), 0);
    return { spool: this, id, head, frames: [], bytes: 0 };
  }

  /** @param lastChange Where in `rows` the last change starts. */
  addRows(file: SpooledFile, rows: Uint8Array, lastChange: number): void {
    file.frames.push(this.size);
    file.bytes += rows.length;
    this.#addFrame(file.id, rows, lastChange);
  }

  /** Appends the content of the frame that starts at `offset`. Returns where its last change starts. */
  read(offset: number, out: ByteWriter): number {
    const view = this.#headerAt(offset);
    const start = out.length;
    this.#readAt(offset + Frame.content, view.getUint32(Frame.length, true), out);
    if (checksumOf(out.bytes.subarray(start, out.length)) !== view.getUint32(Frame.crc, true)) {
      throw spoolDamaged(this.path, "a wrong checksum", offset);
    }
    return start + view.getUint32(Frame.lastChange, true);
  }

  lastPositionOf({ frames }: SpooledFile): string {
    const rows = new ByteWriter(0);
    const lastChange = this.read(frames.at(-1)!, rows);
    const position = positionAt(rows.bytes, lastChange);
    rows.clear();
    return position;
  }

  async sync(): Promise<void> {
    const { size } = this;
    if (size === this.#syncedSize) return;
    this.#flush();
    await this.#file.sync();
    if (this.#syncedSize === 0) await disk.syncFolder(folderOf(this.path));
    this.#syncedSize = size;
  }

  /**
   * Gives back the space of a spent spool. The empty file tells the next run that nothing is missing,
   * for as long as the cursor still lists it.
   */
  empty(): void {
    this.#file.truncate(0);
    this.close();
  }

  close(): void {
    this.#file.close();
    this.#reader.close();
  }

  #addFrame(fileId: number, content: Uint8Array, lastChange: number): void {
    const { bytes, view } = header;
    view.setUint32(Frame.length, content.length, true);
    view.setUint32(Frame.fileId, fileId, true);
    view.setUint32(Frame.lastChange, lastChange, true);
    view.setUint32(Frame.crc, checksumOf(content), true);
    this.#append(bytes);
    this.#append(content);
  }

  #append(bytes: Uint8Array): void {
    if (this.#gathered.length + bytes.length > WRITE_BYTES) this.#flush();
    if (bytes.length > WRITE_BYTES) this.#file.write(bytes);
    else this.#gathered.append(bytes);
    this.size += bytes.length;
  }

  #flush(): void {
    if (this.#gathered.length > 0) this.#file.write(this.#gathered.written());
    this.#gathered.length = 0;
  }

  #scan(): SpooledFile[] {
    const text = new ByteWriter();
    this.#readAt(0, FIRST_LINE.length, text);
    if (!isSameBytes(text.written(), FIRST_LINE)) {
      throw spoolDamaged(this.path, "another format", 0);
    }
    const files: SpooledFile[] = [];
    for (let offset = FIRST_LINE.length; offset < this.size;) {
      const view = this.#headerAt(offset);
      const length = view.getUint32(Frame.length, true);
      const id = view.getUint32(Frame.fileId, true);
      if (id < files.length) {
        files[id].frames.push(offset);
        files[id].bytes += length;
      } else {
        text.clear();
        this.read(offset, text);
        const head = parseJson(text.written(), FILE_HEAD);
        files.push({ spool: this, id: this.fileCount++, head, frames: [], bytes: 0 });
      }
      offset += Frame.content + length;
    }
    return files;
  }

  #headerAt(offset: number): DataView {
    header.length = 0;
    this.#readAt(offset, Frame.content, header);
    return header.view;
  }

  #readAt(offset: number, length: number, out: ByteWriter): void {
    const tooShort = (): WalsieveError => spoolDamaged(this.path, "an early end", offset);
    if (offset + length > this.size) throw tooShort();
    this.#flush();
    out.reserve(length);
    attemptIo("read", this.path, () => {
      this.#reader.seekSync(offset, Deno.SeekMode.Start);
      for (const end = out.length + length; out.length < end;) {
        const count = this.#reader.readSync(out.bytes.subarray(out.length, end));
        if (!count) throw tooShort();
        out.length += count;
      }
    });
  }
}

function checksumOf(content: Uint8Array): number {
  return crc32c(content, crc32c(header.bytes.subarray(Frame.length)));
}

export function spoolDamaged(file: string, found: string, offset?: number): WalsieveError {
  return new WalsieveError(
    "STATE_INVALID",
    `Expected the rows that wait for their Parquet files, found ${found}`,
    "Start afresh with `walsieve drop`, and a new run into another folder",
    { file, offset },
  );
}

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
import { viewOf } from "../../base/bytes.ts";
import { WalsieveError } from "../../base/errors.ts";
import { parseJson } from "../../base/json.ts";
import { disk, type DiskFile } from "../../fs/disk.ts";
import { folderOf, readAt } from "../../fs/files.ts";
import { attemptIo } from "../../fs/io_error.ts";
import { crc32c } from "../../wal/crc32c.ts";
import { FILE_HEAD, type FileHead } from "./layout.ts";
import { positionAt } from "./stamp.ts";

const FIRST_LINE = new TextEncoder().encode("walsieve parquet spool 1\n");
const Frame = { crc: 0, length: 4, fileId: 8, lastChange: 12, content: 16 } as const;
/** Small frames are gathered until they come to this. */
const WRITE_BYTES = 128 * 1024;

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

  /** The rows of the frame that starts at `offset`. */
  read(offset: number): Uint8Array {
    return this.#frameAt(offset).subarray(Frame.content);
  }

  lastPositionOf({ frames }: SpooledFile): string {
    const frame = this.#frameAt(frames.at(-1)!);
    return positionAt(frame, Frame.content + viewOf(frame).getUint32(Frame.lastChange, true));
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
    const header = new Uint8Array(Frame.content);
    const view = viewOf(header);
    view.setUint32(Frame.length, content.length, true);
    view.setUint32(Frame.fileId, fileId, true);
    view.setUint32(Frame.lastChange, lastChange, true);
    view.setUint32(Frame.crc, checksumOf(header, content), true);
    this.#append(header);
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
    if (`${this.#readAt(0, FIRST_LINE.length)}` !== `${FIRST_LINE}`) {
      throw spoolDamaged(this.path, "another first line", 0);
    }
    const files: SpooledFile[] = [];
    for (let offset = FIRST_LINE.length; offset < this.size;) {
      const header = viewOf(this.#readAt(offset, Frame.content));
      const length = header.getUint32(Frame.length, true);
      const id = header.getUint32(Frame.fileId, true);
      if (id < files.length) {
        files[id].frames.push(offset);
        files[id].bytes += length;
      } else {
        const head = parseJson(this.read(offset), FILE_HEAD);
        files.push({ spool: this, id: this.fileCount++, head, frames: [], bytes: 0 });
      }
      offset += Frame.content + length;
    }
    return files;
  }

  #frameAt(offset: number): Uint8Array {
    this.#flush();
    const header = this.#readAt(offset, Frame.content);
    const view = viewOf(header);
    const frame = this.#readAt(offset, Frame.content + view.getUint32(Frame.length, true));
    if (checksumOf(header, frame.subarray(Frame.content)) !== view.getUint32(Frame.crc, true)) {
      throw spoolDamaged(this.path, "a wrong checksum", offset);
    }
    return frame;
  }

  #readAt(offset: number, length: number): Uint8Array {
    const isWithin = offset + length <= this.size;
    const bytes = isWithin ? readAt(this.#reader, this.path, offset, length) : undefined;
    if (bytes?.length !== length) throw spoolDamaged(this.path, "an early end", offset);
    return bytes;
  }
}

function checksumOf(header: Uint8Array, content: Uint8Array): number {
  return (crc32c(header.subarray(Frame.length)) ^ crc32c(content)) >>> 0;
}

export function spoolDamaged(file: string, found: string, offset?: number): WalsieveError {
  return new WalsieveError(
    "STATE_INVALID",
    `Expected the rows that wait for their Parquet files, found ${found}`,
    "Start afresh with `walsieve drop`, and a new run into another folder",
    { file, offset },
  );
}

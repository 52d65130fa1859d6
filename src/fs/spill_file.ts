// One file for many blocks that do not fit in memory: there can be more open transactions than a
// process may have files. It has no name, so that not even a crash leaves it behind.

import { assert } from "../base/errors.ts";
import { ioError } from "./io_error.ts";

/** Where one block lies. */
export interface Extent {
  readonly position: number;
  readonly size: number;
}

/** A block takes 2 ** order bytes of the file. With few sizes, a freed extent is soon reused. */
function orderOf(size: number): number {
  return 32 - Math.clz32(Math.max(1, size - 1));
}

export class SpillFile {
  readonly #folder: string | undefined;
  /** Open while any extent is in use. Closing it gives the space back. */
  #file: Deno.FsFile | undefined;
  /** The file's offset, where that is known. */
  #offset: number | undefined;
  #size = 0;
  #usedCount = 0;
  /** The positions of free extents, by order. */
  #free: number[][] = [];

  /** @param content What it holds, in words for error messages. */
  constructor(folder: string | undefined, readonly content: string) {
    this.#folder = folder;
  }

  write(bytes: Uint8Array): Extent {
    const order = orderOf(bytes.length);
    const position = this.#free[order]?.pop() ?? this.#size;
    if (position === this.#size) this.#size += 2 ** order;
    const extent = { position, size: bytes.length };
    this.#usedCount++;
    try {
      const file = this.#file ??= this.#open();
      this.#seek(position, bytes.length);
      for (let at = 0; at < bytes.length;) at += file.writeSync(bytes.subarray(at));
      return extent;
    } catch (error) {
      this.release(extent);
      throw this.#explain(error);
    }
  }

  /** Fills `into` with the bytes that begin `offset` into an extent. */
  read({ position }: Extent, offset: number, into: Uint8Array): void {
    try {
      this.#seek(position + offset, into.length);
      for (let at = 0; at < into.length;) {
        const count = this.#file!.readSync(into.subarray(at));
        assert(count, "the spill file has shrunk");
        at += count;
      }
    } catch (error) {
      throw this.#explain(error);
    }
  }

  release({ position, size }: Extent): void {
    (this.#free[orderOf(size)] ??= []).push(position);
    if (--this.#usedCount > 0) return;
    this.#file?.close();
    this.#file = this.#offset = undefined;
    this.#size = 0;
    this.#free = [];
  }

  /** Moves to a position at which this many bytes are about to be read or written. Most follow the last. */
  #seek(position: number, size: number): void {
    if (position !== this.#offset) this.#file!.seekSync(position, Deno.SeekMode.Start);
    this.#offset = position + size;
  }

  #open(): Deno.FsFile {
    const path = Deno.makeTempFileSync({ dir: this.#folder, prefix: "walsieve-spill-" });
    try {
      return Deno.openSync(path, { read: true, write: true });
    } finally {
      Deno.removeSync(path);
    }
  }

  #explain(error: unknown): unknown {
    this.#offset = undefined;
    return ioError(error, `spill ${this.content} to`, this.#folder ?? "the temporary folder");
  }
}

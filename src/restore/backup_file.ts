// Reads the pages of one relation from a backup, and checks them.

import { attemptIo } from "../fs/io_error.ts";
import { unlessMissing } from "../fs/files.ts";
import { isHeapPage } from "../heap/tuple_page.ts";
import type { DataFolder } from "../seed/data_folder.ts";
import { hasRightChecksum } from "../seed/page_checksum.ts";
import { PAGE_BYTES } from "../wal/page.ts";
import type { Locator } from "../wal/record.ts";
import { backupDamaged } from "./errors.ts";

/** It keeps no file open between two reads, since a partitioned table can have thousands. */
export class BackupFile {
  #sizes: number[] | undefined;

  constructor(readonly folder: DataFolder, readonly locator: Locator) {}

  get blockCount(): number {
    const sizes = this.#segmentSizes();
    if (sizes.length === 0) {
      throw backupDamaged("Expected a table's file, but it is missing", this.#pathOf(0));
    }
    const { blocksPerFile } = this.folder.control;
    return (sizes.length - 1) * blocksPerFile + Math.ceil(sizes.at(-1)! / PAGE_BYTES);
  }

  /**
   * Reads from a block on, as far as `into` or that block's segment goes, and returns how many blocks
   * that is. What a segment lacks comes as zeros: the table was growing while it was copied.
   */
  read(block: number, into: Uint8Array): number {
    const { blocksPerFile } = this.folder.control;
    const inSegment = block % blocksPerFile;
    const count = Math.min(into.length / PAGE_BYTES, blocksPerFile - inSegment);
    const path = this.#pathOf(block);
    let at = 0;
    attemptIo("read", path, () => {
      const file = Deno.openSync(path);
      try {
        file.seekSync(inSegment * PAGE_BYTES, Deno.SeekMode.Start);
        const wanted = into.subarray(0, count * PAGE_BYTES);
        for (let read; at < wanted.length && (read = file.readSync(wanted.subarray(at)));) {
          at += read;
        }
      } finally {
        file.close();
      }
    });
    into.fill(0, at, count * PAGE_BYTES);
    return count;
  }

  /** Only a page that the WAL does not replace can be checked: any other may be torn. */
  check(block: number, page: Uint8Array): void {
    const { hasChecksums } = this.folder.control;
    if (hasChecksums && !hasRightChecksum(page, block)) {
      throw this.damaged(block, "a right checksum", "a wrong one");
    }
    if (!isHeapPage(page)) throw this.damaged(block, "the header of a heap page", "something else");
  }

  damaged(block: number, expected: string, found: string): Error {
    const message = `Expected ${expected} on block ${block}, found ${found}`;
    const error = backupDamaged(message, this.#pathOf(block));
    error.position.offset = block % this.folder.control.blocksPerFile * PAGE_BYTES;
    return error;
  }

  #segmentSizes(): number[] {
    if (this.#sizes) return this.#sizes;
    const sizes: number[] = [];
    for (;;) {
      const path = this.#pathOf(sizes.length * this.folder.control.blocksPerFile);
      const size = unlessMissing(path, (each) => Deno.statSync(each).size);
      if (size === undefined) break;
      sizes.push(size);
    }
    // A truncation leaves the later segments in place, with no pages.
    while (sizes.length > 1 && sizes.at(-1) === 0) sizes.pop();
    return this.#sizes = sizes;
  }

  #pathOf(block: number): string {
    const { folder, locator } = this;
    const segment = Math.floor(block / folder.control.blocksPerFile);
    const name = segment === 0 ? locator.relNumber : `${locator.relNumber}.${segment}`;
    return `${folder.path}/${folder.pathOf(locator, name)}`;
  }
}

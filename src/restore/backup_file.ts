// Reads the pages of one relation from a backup, and checks them.

import { viewOf } from "../base/bytes.ts";
import { attemptIo } from "../fs/io_error.ts";
import { unlessMissing } from "../fs/files.ts";
import { isBlankPage, PageField } from "../heap/page.ts";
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
   * The blocks that are missing before the last segment file, from the first to before the second.
   * A sound backup has such holes if the table grew while it was being copied.
   */
  get holes(): [number, number][] {
    const { blocksPerFile } = this.folder.control;
    return this.#segmentSizes().slice(0, -1).flatMap((size, segment): [number, number][] => {
      const start = segment * blocksPerFile;
      const blocks = Math.floor(size / PAGE_BYTES);
      return blocks < blocksPerFile ? [[start + blocks, start + blocksPerFile]] : [];
    });
  }

  /**
   * Reads from a block on, as far as `into` or that block's segment file goes, and returns how many
   * blocks that is. The blocks of a hole come as zeros.
   */
  read(block: number, into: Uint8Array): number {
    const { blocksPerFile } = this.folder.control;
    const inSegment = block % blocksPerFile;
    const count = Math.min(into.length / PAGE_BYTES, blocksPerFile - inSegment);
    const path = this.#pathOf(block);
    const isEmpty = !this.#segmentSizes()[Math.floor(block / blocksPerFile)];
    let at = 0;
    attemptIo("read", path, () => {
      if (isEmpty) return;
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
    if (isBlankPage(page)) return;
    const { hasChecksums } = this.folder.control;
    if (hasChecksums && !hasRightChecksum(page, block)) {
      throw this.damaged(block, "a right checksum", "a wrong one");
    }
    if (!isHeapPage(page) || viewOf(page).getUint16(PageField.upper, true) === 0) {
      throw this.damaged(block, "the header of a heap page", "something else");
    }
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
    const { blocksPerFile } = this.folder.control;
    for (;;) {
      const path = this.#pathOf(sizes.length * blocksPerFile);
      const size = unlessMissing(path, (each) => Deno.statSync(each).size);
      // Listing the folder is slow, and a table that ends in a short file has no need of it.
      const mayGoOn = sizes.at(-1) === blocksPerFile * PAGE_BYTES ||
        (sizes.length > 1 && !sizes.at(-1));
      if (size === undefined && !(mayGoOn && this.#hasSegmentAfter(sizes.length))) break;
      sizes.push(size ?? 0);
    }
    // A truncation leaves the later segments in place, with no pages.
    while (sizes.length > 1 && sizes.at(-1) === 0) sizes.pop();
    return this.#sizes = sizes;
  }

  #hasSegmentAfter(segment: number): boolean {
    const { folder, locator } = this;
    const prefix = `${locator.relNumber}.`;
    return folder.list(folder.pathOf(locator, ""))
      .some(({ name }) => name.startsWith(prefix) && Number(name.slice(prefix.length)) > segment);
  }

  #pathOf(block: number): string {
    const { folder, locator } = this;
    const segment = Math.floor(block / folder.control.blocksPerFile);
    const name = segment === 0 ? locator.relNumber : `${locator.relNumber}.${segment}`;
    return `${folder.path}/${folder.pathOf(locator, name)}`;
  }
}

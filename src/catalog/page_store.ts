// The pages of one mirrored file. A catalog's size follows the number of tables, so a process can have
// all but the first pages of each kept in a spill file, where the system caches them as it sees fit.

import { type Extent, SpillFile } from "../fs/spill_file.ts";
import { WalsieveError } from "../base/errors.ts";
import type { RowPage } from "./row_page.ts";

type Places = Map<number, RowPage | Extent>;

export const NO_ROWS: RowPage = new Uint32Array();

/** Enough for every catalog of a new database. Tests lower it. */
export const pageStoreLimits = { heldPages: 128 };

let processFile: SpillFile | undefined;

/**
 * Has the stores that are made from now on spill, if the permissions allow it. The library does not
 * call this, since a `Catalog` has no `close`.
 *
 * @param folder It defaults to the temporary folder.
 */
export function spillCatalogs(folder?: string): void {
  if (Deno.permissions.querySync({ name: "write", path: folder }).state !== "granted") return;
  if (Deno.permissions.querySync({ name: "read", path: folder }).state !== "granted") return;
  processFile = new SpillFile(folder, "the catalogs");
}

/** Frees a store's part of the spill file once it is collected: nothing tells it that it was dropped. */
const dropped = new FinalizationRegistry<{ file: SpillFile; places: Places }>(
  ({ file, places }) => {
    for (const place of places.values()) if (!isHeld(place)) file.release(place);
  },
);

function isHeld(place: RowPage | Extent): place is RowPage {
  return place instanceof Uint32Array;
}

export class RowPageStore {
  readonly #file = processFile;
  readonly #places: Places = new Map();
  #heldCount = 0;
  #isFileUsable = true;
  /** The spilled page that was used last lies at the start of `#buffer`. */
  #buffered: Extent | undefined;
  #buffer = NO_ROWS;

  constructor() {
    if (this.#file) dropped.register(this, { file: this.#file, places: this.#places });
  }

  get size(): number {
    return this.#places.size;
  }

  blocks(): Iterable<number> {
    return this.#places.keys();
  }

  /** The page is valid until the next call on this store. */
  peek(block: number): RowPage {
    const place = this.#places.get(block) ?? NO_ROWS;
    if (isHeld(place)) return place;
    if (place !== this.#buffered) {
      this.#file!.read(place, 0, this.#clearBuffer(place.size));
      this.#buffered = place;
    }
    return this.#buffer.subarray(0, place.size / 4);
  }

  /** As {@link peek}, but the page stays valid. */
  get(block: number): RowPage {
    const page = this.peek(block);
    return page.buffer === this.#buffer.buffer ? page.slice() : page;
  }

  /** A page that is only a part of its buffer is copied. Any other must not be changed afterwards. */
  set(block: number, page: RowPage): void {
    const old = this.#places.get(block);
    if (old && isHeld(old)) this.#heldCount--;
    if (page.length === 0) this.#places.delete(block);
    else this.#places.set(block, this.#spill(page) ?? this.#hold(page));
    if (old && !isHeld(old)) this.#file!.release(old);
  }

  #hold(page: RowPage): RowPage {
    this.#heldCount++;
    return page.byteLength < page.buffer.byteLength ? page.slice() : page;
  }

  /** Where the folder is missing or full, pages stay in memory. */
  #spill(page: RowPage): Extent | undefined {
    const file = this.#file;
    if (!file || !this.#isFileUsable || this.#heldCount < pageStoreLimits.heldPages) return;
    const bytes = this.#clearBuffer(page.byteLength);
    this.#buffer.set(page);
    try {
      this.#buffered = file.write(bytes);
      return this.#buffered;
    } catch (error) {
      if (!(error instanceof WalsieveError)) throw error;
      this.#isFileUsable = false;
      return undefined;
    }
  }

  /** The buffer is kept larger than any page in it, so that {@link set} copies such a page. */
  #clearBuffer(size: number): Uint8Array {
    if (size >= this.#buffer.byteLength) this.#buffer = new Uint32Array(size / 2);
    this.#buffered = undefined;
    return new Uint8Array(this.#buffer.buffer, 0, size);
  }
}

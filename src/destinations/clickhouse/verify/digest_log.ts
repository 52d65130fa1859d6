// The hashes of every row that was read from one source table. They go to disk beyond a few megabytes.

import { type Extent, SpillFile } from "../../../fs/spill_file.ts";

/** What is kept of a source row. */
export interface Digest {
  key: number;
  digest: number;
  /** The OID of its table or partition. */
  source: number;
  tid: number;
}

const FIELDS = 4;
/** A block has 8 MB. */
const BLOCK_LENGTH = FIELDS * 2 ** 18;

export class DigestLog {
  rows = 0;
  readonly #file: SpillFile;
  readonly #extents: Extent[] = [];
  #block = new Float64Array(FIELDS * 256);
  #length = 0;

  constructor(spillDir: string | undefined) {
    this.#file = new SpillFile(spillDir, "the hashes of rows");
  }

  /** Takes rows' fields, in the order of {@link Digest}. */
  append(fields: readonly number[]): void {
    for (const field of fields) {
      if (this.#length === this.#block.length) this.#makeRoom();
      this.#block[this.#length++] = field;
    }
    this.rows += fields.length / FIELDS;
  }

  /** `visit` is given the same object each time. */
  forEach(visit: (row: Readonly<Digest>) => void): void {
    const row = { key: 0, digest: 0, source: 0, tid: 0 };
    const visitAll = (block: Float64Array, length: number): void => {
      for (let at = 0; at < length; at += FIELDS) {
        row.key = block[at];
        row.digest = block[at + 1];
        row.source = block[at + 2];
        row.tid = block[at + 3];
        visit(row);
      }
    };
    const spilled = new Float64Array(this.#extents.length > 0 ? BLOCK_LENGTH : 0);
    for (const extent of this.#extents) {
      this.#file.read(extent, 0, new Uint8Array(spilled.buffer));
      visitAll(spilled, BLOCK_LENGTH);
    }
    visitAll(this.#block, this.#length);
  }

  close(): void {
    for (const extent of this.#extents.splice(0)) this.#file.release(extent);
  }

  #makeRoom(): void {
    const full = this.#block;
    if (full.length < BLOCK_LENGTH) {
      this.#block = new Float64Array(2 * full.length);
      this.#block.set(full);
    } else {
      this.#extents.push(this.#file.write(new Uint8Array(full.buffer)));
      this.#length = 0;
    }
  }
}

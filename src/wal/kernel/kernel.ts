// One instance of the WebAssembly in kernel.as, and views of its memory.
//
// A framer builds its batches inside a kernel of its own, so the later stages find them there and
// nothing is copied. A batch from anywhere else is copied into a spare kernel.

import type { WalBatch } from "../batch.ts";
import type { Lsn } from "../lsn.ts";
import { instantiate } from "../wasm.ts";
import { KERNEL_BASE64 } from "./binary.ts";

type Constant =
  | "DATA"
  | "DATA_BYTES"
  | "MAX_RECORDS"
  | "INBOX"
  | "INBOX_BYTES"
  | "OUTPUT"
  | "OUTPUT_BYTES"
  | "HEADERS"
  | "HEADERS_BYTES"
  | "CURSOR"
  | "ROWS"
  | "TAIL"
  | "TAIL_BYTES"
  | "OFFSETS"
  | "POSITIONS"
  | "TWINS"
  | "ROUTES"
  | "CLASSES"
  | "NOTES"
  | "TOTALS"
  | "TOTALS_BYTES"
  | "PHRASES"
  | "PHRASES_BYTES"
  | "MANIFEST"
  | "MANIFEST_BYTES"
  | "BY_LENGTH"
  | "TABLED_LENGTHS"
  | "BY_LINK_BYTE"
  | "BY_LINK_IN_PAGE";

/** The functions of the `.as` files, which document them. */
export interface Loops {
  addPages(
    from: number,
    pages: number,
    identity: bigint,
    ignoredFlags: number,
    address: Lsn,
    previous: Lsn,
    controlTypes: number,
  ): number;
  foldChecksums(sealed: number, count: number): void;
  describeRecords(count: number): void;
  presumeRoutes(count: number): void;
  nextWithoutTwin(from: number, to: number, skipsPlainCommits: boolean): number;
  beginRows(lsn: Lsn): void;
  copyRuns(from: number, count: number): number;
  sumRecords(from: number, to: number): number;
  writeEntries(from: number, to: number, base: number): number;
  beginOutput(): void;
  clearOutput(end: number): void;
  writeRecords(
    first: number,
    count: number,
    start: Lsn,
    byteLength: number,
    segmentBytes: number,
    noopType: number,
    special: number,
  ): number;
}

/** The part of a batch that the loops read. */
export type Records = Pick<WalBatch, "data" | "offsets" | "positions">;

/** The part of a classified batch that they read too. */
export type Routing = Readonly<Record<"classes" | "routes" | "notes", Uint8Array>>;

/** In place of a twin: a commit with no subtransactions, invalidations, files to drop or origin. */
export const PLAIN_COMMIT = -2;

const owners = new WeakMap<ArrayBufferLike, Kernel>();

/** The functions and the memory of one instance. memory.as says what each array holds. */
export class Kernel {
  readonly loops: Loops;
  readonly data: Uint8Array;
  readonly offsets: Int32Array;
  readonly positions: Int32Array;
  readonly tail: Uint8Array;
  readonly twins: Int32Array;
  readonly totals: Int32Array;
  readonly inbox: Uint8Array;
  readonly output: Uint8Array;
  readonly rows: Int32Array;
  readonly headers: Uint8Array;
  readonly cursor: Int32Array;
  readonly phrases: Uint8Array;
  readonly manifest: Uint8Array;
  readonly byLength: Int32Array;
  readonly byLinkByte: Int32Array;
  readonly byLinkInPage: Int32Array;
  readonly #routes: Uint8Array;
  readonly #classes: Uint8Array;
  readonly #notes: Uint8Array;
  /** The batch that those three arrays are copies of. */
  #routed: Routing | undefined;

  constructor() {
    const exports = instantiate(KERNEL_BASE64);
    const { buffer } = exports.memory as WebAssembly.Memory;
    const constant = (name: Constant): number => (exports[name] as WebAssembly.Global).value;
    const records = constant("MAX_RECORDS");
    this.loops = exports as unknown as Loops;
    this.data = new Uint8Array(buffer, constant("DATA"), constant("DATA_BYTES"));
    this.offsets = new Int32Array(buffer, constant("OFFSETS"), records);
    this.positions = new Int32Array(buffer, constant("POSITIONS"), records);
    this.tail = new Uint8Array(buffer, constant("TAIL"), constant("TAIL_BYTES"));
    this.twins = new Int32Array(buffer, constant("TWINS"), records);
    this.#routes = new Uint8Array(buffer, constant("ROUTES"), records);
    this.#classes = new Uint8Array(buffer, constant("CLASSES"), records);
    this.#notes = new Uint8Array(buffer, constant("NOTES"), records);
    this.totals = new Int32Array(buffer, constant("TOTALS"), constant("TOTALS_BYTES") / 4);
    this.inbox = new Uint8Array(buffer, constant("INBOX"), constant("INBOX_BYTES"));
    this.output = new Uint8Array(buffer, constant("OUTPUT"), constant("OUTPUT_BYTES"));
    this.rows = new Int32Array(buffer, constant("ROWS"), constant("DATA_BYTES") / 4);
    this.headers = new Uint8Array(buffer, constant("HEADERS"), constant("HEADERS_BYTES"));
    this.cursor = new Int32Array(buffer, constant("CURSOR"), 7);
    this.phrases = new Uint8Array(buffer, constant("PHRASES"), constant("PHRASES_BYTES"));
    this.manifest = new Uint8Array(buffer, constant("MANIFEST"), constant("MANIFEST_BYTES"));
    this.byLength = new Int32Array(buffer, constant("BY_LENGTH"), constant("TABLED_LENGTHS") * 2);
    this.byLinkByte = new Int32Array(buffer, constant("BY_LINK_BYTE"), 8 * 256);
    this.byLinkInPage = new Int32Array(buffer, constant("BY_LINK_IN_PAGE"), 1024);
    owners.set(buffer, this);
  }

  /** Fills the arrays with the classes and routes of the records that the classifier passes unread. */
  presumeRoutes(count: number, classes: Uint8Array, routes: Uint8Array): void {
    this.#routed = undefined;
    this.loops.presumeRoutes(count);
    classes.set(this.#classes.subarray(0, count));
    routes.set(this.#routes.subarray(0, count));
  }

  /** Loads a batch's routes again if another batch's have replaced them, as each database's part does. */
  restoreRoutes(batch: Routing): void {
    if (batch !== this.#routed) this.loadRoutes(batch);
  }

  /** Gives the loops a batch's classes, routes and notes as they are now. Any stage may change routes. */
  loadRoutes(batch: Routing): void {
    this.#routed = batch;
    this.#classes.set(batch.classes);
    this.#routes.set(batch.routes);
    this.#notes.set(batch.notes);
  }
}

/** Finds the kernel for each batch of one stage. */
export class KernelFinder {
  #spare: Kernel | undefined;

  /**
   * A kernel that holds the records and their twins. Undefined if they are too large, as one huge
   * record makes them.
   */
  find({ data, offsets, positions }: Records): Kernel | undefined {
    const owner = owners.get(data.buffer);
    if (owner && offsets.byteOffset === owner.offsets.byteOffset) return owner;
    const spare = this.#spare ??= new Kernel();
    if (data.length > spare.data.length || offsets.length > spare.offsets.length) return undefined;
    spare.data.set(data);
    spare.offsets.set(offsets);
    spare.positions.set(positions);
    spare.loops.describeRecords(offsets.length);
    return spare;
  }
}

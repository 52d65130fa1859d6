// Joins page contents into records and hands them out in checked batches. It knows nothing of what
// makes a page valid or of how WAL ends: that is the walker's job.

import { WalsieveError } from "../base/errors.ts";
import { BATCH_BYTES, type WalBatch } from "./batch.ts";
import { badCrc, findBadCrc } from "./batch_crc.ts";
import { align8, concat, viewOf } from "../base/bytes.ts";
import { freeIfLarge } from "../base/large.ts";
import type { Kernel } from "./kernel/kernel.ts";
import { layoutOf } from "./layouts.ts";
import { formatLsn, type Lsn } from "./lsn.ts";
import {
  type ClusterInfo,
  PAGE_BYTES,
  pageHeaderBytes,
  RESTORE_REMEDY,
  SHORT_HEADER_BYTES,
} from "./page.ts";
import type { ExpectedPage } from "./page_checks.ts";
import {
  hasValidCrc,
  MAX_RECORD_BYTES,
  RECORD_HEADER_BYTES,
  RecordHeader,
} from "./record_header.ts";
import { Rmgr, XlogOp } from "./rmgr.ts";
import { UnreadMessage, type WantsMessage } from "./unread_message.ts";

/**
 * Why framing stopped. A control record is a segment switch or a possible change of timeline. It gets a
 * batch to itself, so that the walker acts on it only once its CRC is checked.
 */
export type FramingStop = "needsInput" | "controlRecord" | "invalid";

/** A record with a wrong checksum. */
export interface BadRecord {
  readonly error: WalsieveError;
  readonly lsn: Lsn;
  readonly totalBytes: number;
}

/** A bit for each type of control record. They belong to the XLOG resource manager. */
const CONTROL_TYPES = [XlogOp.switch, XlogOp.checkpointShutdown, XlogOp.endOfRecovery]
  .reduce((bits: number, op) => bits | 1 << (op >> 4), 0);

/** By how many times the buffer may grow at once, if that makes room for a whole record. */
const LAST_STEP = 16;

export class Framer {
  readonly #kernel: Kernel;
  /** The pages' contents: in the kernel's memory, except while a record is too large for that. */
  #data: Uint8Array;
  #view: DataView;
  #filled = 0;
  #headers: Uint8Array = new Uint8Array(4096);
  #headersFilled = 0;
  readonly #offsets: Int32Array;
  readonly #positions: Int32Array;
  #count = 0;
  /** How many of those records the kernel has taken into its checksum. */
  #sealed = 0;
  /** Where the first record that is not yet framed starts in the data. */
  #next = 0;
  /** The page header bytes before that record's first byte, and before the last framed byte. */
  #headersBeforeNext = 0;
  #headersFramed = 0;
  #tornHeaderBytes = 0;
  #startLsn = 0n;
  /** The LSN of the last framed record. Unknown before the first. */
  #previousLsn: Lsn | undefined;
  readonly #wantsMessage: WantsMessage | undefined;
  /** Set while the unfinished record is a huge message that is not wanted. */
  #unread: UnreadMessage | undefined;

  constructor(
    readonly cluster: ClusterInfo,
    startLsn: Lsn,
    kernel: Kernel,
    wantsMessage?: WantsMessage,
  ) {
    this.#wantsMessage = wantsMessage;
    this.#kernel = kernel;
    this.#data = kernel.data;
    this.#view = viewOf(kernel.data);
    this.#offsets = kernel.offsets;
    this.#positions = kernel.positions;
    this.restartAt(startLsn);
  }

  /** Where the next batch starts: everything before it has been handed out. */
  get startLsn(): Lsn {
    return this.#startLsn;
  }

  /** The LSN of the first record that is not yet framed. */
  get nextLsn(): Lsn {
    return this.#startLsn + BigInt(this.#next + this.#headersBeforeNext);
  }

  /**
   * Whether a batch is due. The margin is for page headers and an unfinished record. A huge record starts
   * a batch, so that it need not be moved when those before it are released.
   */
  get isFull(): boolean {
    if (this.#next > 0 && this.missingBytes > BATCH_BYTES) return true;
    return this.#next >= BATCH_BYTES - 2 * PAGE_BYTES;
  }

  /** The bytes that have come since the last framed record. */
  get unframed(): Uint8Array {
    return this.#data.subarray(this.#next, this.#filled);
  }

  /** How much the unfinished record still lacks, or 0 between records. */
  get missingBytes(): number {
    const held = this.#filled - this.#next;
    return held === 0 ? 0 : this.#view.getInt32(this.#next, true) - held;
  }

  /** Forgets whatever is not yet handed out, and goes on at `lsn`. */
  restartAt(lsn: Lsn): void {
    this.#filled = this.#headersFilled = this.#headersBeforeNext = 0;
    this.#startLsn = lsn;
    this.#unread = undefined;
  }

  /**
   * Has the kernel add and frame whole pages with short headers, for as long as they and their records
   * are as expected. Returns how many bytes it took. {@link frame} must follow, for what stopped it.
   */
  addUsualPages(bytes: Uint8Array, { cluster, magic, timeline, address }: ExpectedPage): number {
    const { loops, cursor, inbox, headers, data } = this.#kernel;
    const wanted = Math.max(BATCH_BYTES + PAGE_BYTES - this.#filled, this.missingBytes);
    const room = data.length - this.#filled;
    const isInside = bytes.buffer === inbox.buffer;
    const most = Math.min(bytes.length, wanted, room, inbox.length);
    const pages = Math.floor(most / PAGE_BYTES);
    if (pages <= 0 || this.#previousLsn === undefined || this.#data !== data) return 0;
    const from = isInside ? bytes.byteOffset : inbox.byteOffset;
    if (!isInside) inbox.set(bytes.subarray(0, pages * PAGE_BYTES));
    cursor.set([
      this.#filled,
      this.#next,
      this.#count,
      this.#headersFilled,
      this.#headersBeforeNext,
      this.#headersFramed,
      this.#sealed,
    ]);
    const identity = BigInt(timeline) << 32n | BigInt(magic);
    const { removable } = layoutOf(cluster).pageFlags;
    const previous = this.#previousLsn;
    const taken = loops.addPages(
      from,
      pages,
      identity,
      removable,
      address,
      previous,
      CONTROL_TYPES,
    );
    this.#keepHeaders(headers.subarray(0, taken * SHORT_HEADER_BYTES));
    [this.#filled, this.#next, this.#count, , this.#headersBeforeNext, this.#headersFramed] =
      cursor;
    this.#sealed = this.#count;
    this.#notePrevious();
    return taken * PAGE_BYTES;
  }

  addPageHeader(header: Uint8Array): void {
    this.#keepHeaders(header);
    if (this.#next === this.#filled) this.#headersBeforeNext = this.#headersFilled;
  }

  /** Adds part of a page. */
  add(bytes: Uint8Array): void {
    if (this.#filled + bytes.length > this.#data.length) this.#grow();
    if (!this.#unread) this.#data.set(bytes, this.#filled);
    else if (!this.#unread.write(bytes, this.#data, this.#filled)) this.#unread = undefined;
    this.#filled += bytes.length;
  }

  /** Moves past a fragment, blanking all but its first `keptBytes`. */
  skip(bytes: number, keptBytes = 0): void {
    if (bytes === 0) return;
    this.#unread = undefined;
    this.#tornHeaderBytes = Math.min(keptBytes, bytes);
    this.#data.fill(0, this.#next + this.#tornHeaderBytes, this.#next + bytes);
    this.#next += bytes;
    this.#headersBeforeNext = this.#headersFramed = this.#headersFilled;
  }

  /** Frames every whole record that has come, checking lengths and `xl_prev` but not yet CRCs. */
  frame(): FramingStop {
    while (this.#next + 8 <= this.#filled) {
      const next = this.#next;
      const totalBytes = this.#view.getInt32(next, true);
      if (totalBytes < RECORD_HEADER_BYTES || totalBytes > MAX_RECORD_BYTES) return "invalid";
      if (next + 16 <= this.#filled && !this.#linksBack(next)) return "invalid";
      const end = align8(next + totalBytes);
      if (end > this.#filled) break;
      const isControl = this.#data[next + RecordHeader.rmid] === Rmgr.xlog &&
        CONTROL_TYPES >> (this.#data[next + RecordHeader.info] >> 4) & 1;
      if (isControl && next > 0) return "controlRecord";
      this.#offsets[this.#count] = next;
      this.#positions[this.#count++] = next + this.#headersBeforeNext;
      this.#next = end;
      this.#headersBeforeNext = this.#headersFramed = this.#headersFilled;
      this.#notePrevious();
      if (isControl) return "controlRecord";
    }
    return "needsInput";
  }

  /** Explains why {@link frame} found the next record invalid. */
  invalidRecord(): WalsieveError {
    const view = viewOf(this.unframed);
    const totalBytes = view.getUint32(0, true);
    const problem = totalBytes < RECORD_HEADER_BYTES || totalBytes > MAX_RECORD_BYTES
      ? `a length from ${RECORD_HEADER_BYTES} to ${MAX_RECORD_BYTES}, found ${totalBytes}`
      : `a link back to ${formatLsn(this.#previousLsn!)}, ` +
        `found ${formatLsn(view.getBigUint64(RecordHeader.previous, true))}`;
    const message = `Invalid record: expected ${problem}`;
    return new WalsieveError("WAL_BAD_RECORD", message, RESTORE_REMEDY, { lsn: this.nextLsn });
  }

  /** Checks the framed records' CRCs. The first bad one, and all after it, become unframed again. */
  verify(): BadRecord | undefined {
    const view = this.#view;
    const kernel = this.#data === this.#kernel.data ? this.#kernel : undefined;
    const index = findBadCrc(view, this.#offsets, this.#count, kernel, this.#sealed);
    this.#sealed = 0;
    if (index < 0) return undefined;
    const offset = this.#offsets[index];
    this.#count = index;
    this.#next = offset;
    this.#headersBeforeNext = this.#headersFramed = this.#positions[index] - offset;
    const lsn = this.nextLsn;
    const inSegment = Number(lsn % BigInt(this.cluster.segmentBytes));
    const headerBytes = pageHeaderBytes(inSegment, this.cluster.segmentBytes);
    if (inSegment % PAGE_BYTES === headerBytes) this.#headersFramed -= headerBytes;
    // Framing has checked this link, so it names the last good record.
    this.#previousLsn = view.getBigUint64(offset + RecordHeader.previous, true);
    const error = badCrc(view, offset, lsn);
    return { error, lsn, totalBytes: view.getUint32(offset, true) };
  }

  /** The verified records, if there is anything to hand out. Valid until {@link release}. */
  batch(timeline: number): WalBatch | undefined {
    if (this.#next === 0) return undefined;
    return {
      cluster: this.cluster,
      timeline,
      startLsn: this.#startLsn,
      byteLength: this.#next + this.#headersFramed,
      data: this.#data.subarray(0, this.#next),
      offsets: this.#offsets.subarray(0, this.#count),
      positions: this.#positions.subarray(0, this.#count),
      pageHeaders: this.#headers.subarray(0, this.#headersFramed),
      tornHeaderBytes: this.#tornHeaderBytes,
    };
  }

  /** Makes room for the next batch. */
  release(): void {
    this.#startLsn += BigInt(this.#next + this.#headersFramed);
    this.#data.copyWithin(0, this.#next, this.#filled);
    this.#headers.copyWithin(0, this.#headersFramed, this.#headersFilled);
    this.#filled -= this.#next;
    this.#headersFilled -= this.#headersFramed;
    this.#headersBeforeNext -= this.#headersFramed;
    this.#next = 0;
    this.#count = 0;
    this.#headersFramed = 0;
    this.#tornHeaderBytes = 0;
    if (this.#data !== this.#kernel.data && this.#filled < BATCH_BYTES) {
      this.#moveTo(this.#kernel.data);
    }
  }

  /**
   * Whether the last two pages of unframed bytes hold a sound record that is newer than the last
   * framed one. Stale records link further back, so this proves that the WAL did not end.
   */
  holdsLaterRecord(): boolean {
    const view = this.#view;
    const oldest = this.#previousLsn ?? this.#startLsn;
    const from = Math.max(this.#next, (this.#filled & ~7) - 2 * PAGE_BYTES);
    for (let at = from; at + RECORD_HEADER_BYTES <= this.#filled; at += 8) {
      const totalBytes = view.getUint32(at, true);
      if (totalBytes < RECORD_HEADER_BYTES || at + totalBytes > this.#filled) continue;
      const isNewer = view.getBigUint64(at + RecordHeader.previous, true) >= oldest;
      if (isNewer && hasValidCrc(view, at)) return true;
    }
    return false;
  }

  #linksBack(offset: number): boolean {
    return this.#previousLsn === undefined ||
      this.#view.getBigUint64(offset + RecordHeader.previous, true) === this.#previousLsn;
  }

  #notePrevious(): void {
    if (this.#count === 0) return;
    this.#previousLsn = this.#startLsn + BigInt(this.#positions[this.#count - 1]);
  }

  #keepHeaders(headers: Uint8Array): void {
    if (this.#headersFilled + headers.length > this.#headers.length) {
      this.#headers = concat([
        this.#headers,
        new Uint8Array(this.#headers.length + headers.length),
      ]);
    }
    this.#headers.set(headers, this.#headersFilled);
    this.#headersFilled += headers.length;
  }

  /**
   * Memory grows with the bytes that arrive, and not with a claimed length alone. The last step is a
   * long one, since the old buffer and its copy are both held for a moment.
   */
  #grow(): void {
    const held = this.#data.length;
    const whole = this.#filled + Math.max(0, this.missingBytes) + this.#kernel.data.length;
    if (this.#wantsMessage && this.#next === 0) {
      this.#unread = UnreadMessage.of(this.unframed, this.#wantsMessage);
    }
    // An unread message's buffer is hardly written to, and so takes no memory.
    this.#moveTo(new Uint8Array(this.#unread || whole <= LAST_STEP * held ? whole : 2 * held));
  }

  #moveTo(buffer: Uint8Array): void {
    buffer.set(this.#data.subarray(0, this.#filled));
    if (this.#data !== this.#kernel.data) freeIfLarge(this.#data);
    this.#data = buffer;
    this.#view = viewOf(this.#data);
  }
}

// Joins page contents into records and hands them out in checked batches. It knows nothing of what
// makes a page valid or of how WAL ends: that is the walker's job.

import { WalsieveError } from "../errors.ts";
import { BATCH_BYTES, type WalBatch } from "./batch.ts";
import { badCrc, findBadCrc } from "./batch_crc.ts";
import { concat, viewOf, wordsOf } from "./bytes.ts";
import { Kernel } from "./kernel/kernel.ts";
import { formatLsn, type Lsn } from "./lsn.ts";
import { type ClusterInfo, PAGE_BYTES, pageHeaderBytes, RESTORE_REMEDY } from "./page.ts";
import {
  hasValidCrc,
  MAX_RECORD_BYTES,
  RECORD_HEADER_BYTES,
  RecordHeader,
} from "./record_header.ts";
import { XlogOp } from "./rmgr.ts";

/**
 * Why framing stopped. `landmark` is a segment switch or a possible change of timeline, which gets a
 * batch to itself, so that the walker acts on it only once its CRC is checked.
 */
export type FramingStop = "hungry" | "landmark" | "invalid";

/** A record with a wrong checksum. */
export interface BadRecord {
  readonly error: WalsieveError;
  readonly lsn: Lsn;
  readonly totalBytes: number;
}

export class Framer {
  readonly #kernel = new Kernel();
  /** The kernel's, except while a record is too large for that. */
  #data = this.#kernel.data;
  #words = wordsOf(this.#data);
  #filled = 0;
  #headers: Uint8Array = new Uint8Array(4096);
  #headersFilled = 0;
  readonly #offsets = this.#kernel.offsets;
  readonly #positions = this.#kernel.positions;
  #count = 0;
  /** Where the first record that is not yet framed starts in the data. */
  #next = 0;
  /** The page header bytes before that record's first byte, and before the last framed byte. */
  #headersBeforeNext = 0;
  #headersFramed = 0;
  #tornHeaderBytes = 0;
  #startLsn = 0n;
  #startLow = 0;
  #startHigh = 0;
  /** The position at which the LSN's upper half goes up by one. */
  #carryAt = 0;
  /** The LSN of the last framed record, in halves. Unknown before the first. */
  #hasPrevious = false;
  #previousLow = 0;
  #previousHigh = 0;

  constructor(readonly cluster: ClusterInfo, startLsn: Lsn) {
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

  get isFull(): boolean {
    return this.#next >= BATCH_BYTES;
  }

  /** The bytes that have come since the last framed record. */
  get unframed(): Uint8Array {
    return this.#data.subarray(this.#next, this.#filled);
  }

  /** How much the unfinished record still lacks, or 0 between records. */
  get missingBytes(): number {
    const held = this.#filled - this.#next;
    return held === 0 ? 0 : this.#words[this.#next >> 2] - held;
  }

  /** Forgets whatever is not yet handed out, and goes on at `lsn`. */
  restartAt(lsn: Lsn): void {
    this.#filled = this.#headersFilled = this.#headersBeforeNext = 0;
    this.#setStart(lsn);
  }

  addPageHeader(header: Uint8Array): void {
    if (this.#headersFilled + header.length > this.#headers.length) {
      this.#headers = concat([this.#headers, new Uint8Array(this.#headers.length)]);
    }
    this.#headers.set(header, this.#headersFilled);
    this.#headersFilled += header.length;
    if (this.#next === this.#filled) this.#headersBeforeNext = this.#headersFilled;
  }

  /** Adds part of a page. Memory grows with the bytes that arrive, never with a claimed length. */
  add(bytes: Uint8Array): void {
    if (this.#filled + bytes.length > this.#data.length) {
      const most = MAX_RECORD_BYTES + 1 + this.#kernel.data.length;
      this.#moveTo(new Uint8Array(Math.min(this.#data.length * 2, most)));
    }
    this.#data.set(bytes, this.#filled);
    this.#filled += bytes.length;
  }

  /** Moves past a fragment, blanking all but its first `keptBytes`. */
  skip(bytes: number, keptBytes = 0): void {
    if (bytes === 0) return;
    this.#tornHeaderBytes = Math.min(keptBytes, bytes);
    this.#data.fill(0, this.#next + this.#tornHeaderBytes, this.#next + bytes);
    this.#next += bytes;
    this.#headersBeforeNext = this.#headersFramed = this.#headersFilled;
  }

  /** Frames every whole record that has come, checking lengths and `xl_prev` but not yet CRCs. */
  frame(): FramingStop {
    const words = this.#words;
    const offsets = this.#offsets;
    const positions = this.#positions;
    // Everything that the loop reads is a local 32-bit integer, which keeps it in a register.
    const filled = this.#filled | 0;
    const headersFilled = this.#headersFilled | 0;
    const startLow = this.#startLow | 0;
    const startHigh = this.#startHigh | 0;
    const carryAt = this.#carryAt | 0;
    const shortest = RECORD_HEADER_BYTES | 0;
    const longest = MAX_RECORD_BYTES | 0;
    let next = this.#next | 0;
    let count = this.#count | 0;
    let position = next + this.#headersBeforeNext | 0;
    const isFirst = !this.#hasPrevious && next + 16 <= filled;
    let previousLow = isFirst ? words[(next >> 2) + 2] : this.#previousLow | 0;
    let previousHigh = isFirst ? words[(next >> 2) + 3] : this.#previousHigh | 0;
    let stop: FramingStop = "hungry";
    for (let limit = filled - 8 | 0; next <= limit;) {
      const at = next >> 2;
      const totalBytes = words[at];
      if (
        totalBytes < shortest || totalBytes > longest ||
        (next + 8 <= limit && (words[at + 2] !== previousLow || words[at + 3] !== previousHigh))
      ) {
        stop = "invalid";
        break;
      }
      const end = (next + totalBytes + 7) & ~7;
      if (end > filled) break;
      if ((words[at + 4] & 0xff00) === 0 && isLandmark(words[at + 4] & 0xf0)) {
        stop = "landmark";
        if (next > 0) break;
        limit = -1;
      }
      offsets[count] = next;
      positions[count] = position;
      count = count + 1 | 0;
      previousLow = startLow + position | 0;
      previousHigh = position < carryAt ? startHigh : startHigh + 1 | 0;
      next = end;
      position = end + headersFilled | 0;
    }
    if (next > this.#next) {
      this.#next = next;
      this.#count = count;
      this.#headersBeforeNext = this.#headersFramed = headersFilled;
      this.#hasPrevious = true;
      this.#previousLow = previousLow;
      this.#previousHigh = previousHigh;
    }
    return stop;
  }

  /** Explains why {@link frame} found the next record invalid. */
  invalidRecord(): WalsieveError {
    const view = viewOf(this.unframed);
    const totalBytes = view.getUint32(0, true);
    const problem = totalBytes < RECORD_HEADER_BYTES || totalBytes > MAX_RECORD_BYTES
      ? `a length from ${RECORD_HEADER_BYTES} to ${MAX_RECORD_BYTES}, found ${totalBytes}`
      : `a link back to ${formatLsn(this.#previousLsn())}, ` +
        `found ${formatLsn(view.getBigUint64(RecordHeader.previous, true))}`;
    const message = `Invalid record: expected ${problem}`;
    return new WalsieveError("WAL_BAD_RECORD", message, RESTORE_REMEDY, { lsn: this.nextLsn });
  }

  /** Checks the framed records' CRCs. The first bad one, and all after it, become unframed again. */
  verify(): BadRecord | undefined {
    const data = this.#data.subarray(0, this.#next);
    const index = findBadCrc(
      data,
      this.#offsets.subarray(0, this.#count),
      this.#data === this.#kernel.data ? this.#kernel : undefined,
    );
    if (index < 0) return undefined;
    const offset = this.#offsets[index];
    this.#count = index;
    this.#next = offset;
    this.#headersBeforeNext = this.#headersFramed = this.#positions[index] - offset;
    const lsn = this.nextLsn;
    const inSegment = Number(lsn % BigInt(this.cluster.segmentBytes));
    const headerBytes = pageHeaderBytes(inSegment, this.cluster.segmentBytes);
    if (inSegment % PAGE_BYTES === headerBytes) this.#headersFramed -= headerBytes;
    const view = viewOf(data);
    // Framing has checked this link, so it names the last good record.
    this.#previousLow = view.getInt32(offset + RecordHeader.previous, true);
    this.#previousHigh = view.getInt32(offset + RecordHeader.previous + 4, true);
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
    this.#setStart(this.#startLsn + BigInt(this.#next + this.#headersFramed));
    this.#data.copyWithin(0, this.#next, this.#filled);
    this.#headers.copyWithin(0, this.#headersFramed, this.#headersFilled);
    this.#filled -= this.#next;
    this.#headersFilled -= this.#headersFramed;
    this.#headersBeforeNext -= this.#headersFramed;
    this.#next =
      this.#count =
      this.#headersFramed =
      this.#tornHeaderBytes =
        0;
    if (this.#data !== this.#kernel.data && this.#filled < BATCH_BYTES) {
      this.#moveTo(this.#kernel.data);
    }
  }

  /**
   * Whether the last two pages of unframed bytes hold a sound record that is newer than the last
   * framed one. Stale records link further back, so this proves that the WAL did not end.
   */
  holdsLaterRecord(): boolean {
    const view = viewOf(this.#data);
    const oldest = this.#hasPrevious ? this.#previousLsn() : this.#startLsn;
    const from = Math.max(this.#next, (this.#filled & ~7) - 2 * PAGE_BYTES);
    for (let at = from; at + RECORD_HEADER_BYTES <= this.#filled; at += 8) {
      const totalBytes = view.getUint32(at, true);
      if (totalBytes < RECORD_HEADER_BYTES || at + totalBytes > this.#filled) continue;
      const isNewer = view.getBigUint64(at + RecordHeader.previous, true) >= oldest;
      if (isNewer && hasValidCrc(view, at)) return true;
    }
    return false;
  }

  #previousLsn(): Lsn {
    return BigInt(this.#previousHigh >>> 0) << 32n | BigInt(this.#previousLow >>> 0);
  }

  #setStart(lsn: Lsn): void {
    this.#startLsn = lsn;
    this.#startLow = Number(lsn & 0xffffffffn) | 0;
    this.#carryAt = Math.min(2 ** 32 - (this.#startLow >>> 0), 2 ** 31 - 1) | 0;
    this.#startHigh = Number(lsn >> 32n) | 0;
  }

  #moveTo(buffer: Uint8Array): void {
    buffer.set(this.#data.subarray(0, this.#filled));
    this.#data = buffer;
    this.#words = wordsOf(this.#data);
  }
}

/** For the records of the XLOG resource manager, whose id is 0. */
function isLandmark(op: number): boolean {
  return op === XlogOp.switch || op === XlogOp.checkpointShutdown || op === XlogOp.endOfRecovery;
}

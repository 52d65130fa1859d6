// Turns the bytes of consecutive segments into batches of checked records.
//
// WAL has no end marker: it ends at the first thing that is not a valid record, which is also how
// damage looks. So the walker keeps that first fault as a doubt and reads on. If anything newer
// turns up, a page with the right address or a sound record, the doubt was damage and is thrown.

import { WalsieveError, type WarningHandler } from "../errors.ts";
import type { WalBatch } from "./batch.ts";
import { align8, viewOf } from "./bytes.ts";
import { BATCH_BYTES, Framer } from "./framer.ts";
import { formatLsn, type Lsn } from "./lsn.ts";
import {
  advanceLsn,
  LONG_HEADER_BYTES,
  PAGE_BYTES,
  PageFlag,
  type PageHeader,
  readPageHeader,
  readSegmentHeader,
  requireSameCluster,
  RESTORE_REMEDY,
  SHORT_HEADER_BYTES,
} from "./page.ts";
import {
  checkContinuation,
  type ExpectedPage,
  isBlank,
  isCurrent,
  isStale,
  wrongPage,
  wrongSegment,
} from "./page_checks.ts";
import { RecordReader } from "./record.ts";
import { RECORD_HEADER_BYTES } from "./record_header.ts";
import { Rmgr, XlogOp } from "./rmgr.ts";
import { segmentStart } from "./segment_name.ts";

/** Options for reading WAL. */
export interface WalkOptions {
  /** Accept input that stops in the middle of a segment, as a `.partial` file may. */
  allowPartial?: boolean;
  /** Told of fragments at either end of the input. */
  onWarning?: WarningHandler;
}

/** How the WAL ended. */
export interface WalEnd {
  /** The end of the last whole record. */
  readonly lsn: Lsn;
  /** Whether something that is not a whole record follows it. */
  readonly hasFragment: boolean;
}

/**
 * `padding` follows a segment switch. `ending` reads the rest of the page on which a doubt arose, to
 * search it for later records, and `ended` looks only at page headers.
 */
type State = "records" | "padding" | "ending" | "ended";

type Batches = Generator<WalBatch, void>;

/** Does no I/O. A batch is valid only until its generator resumes. */
export class Walker {
  readonly #options: WalkOptions;
  readonly #header = new Uint8Array(LONG_HEADER_BYTES);
  readonly #headerView = viewOf(this.#header);
  /** Both are set by the first page header. */
  #framer!: Framer;
  #expected!: { -readonly [Key in keyof ExpectedPage]: ExpectedPage[Key] };
  #firstLsn: Lsn | undefined;
  #state: State = "records";
  /** The input position within its segment. */
  #inSegment = 0;
  #lastCurrentPage = 0n;
  /** What is left of a record that began before the input did. */
  #leadingBytes = 0;
  #doubt: WalsieveError | undefined;
  #hasFragment = false;

  constructor(options: WalkOptions = {}) {
    this.#options = options;
  }

  /** Takes the next bytes of input, cut anywhere. */
  *push(chunk: Uint8Array): Batches {
    try {
      for (let at = 0; at < chunk.length;) {
        const inPage = this.#inSegment % PAGE_BYTES;
        const headerBytes = this.#inSegment < PAGE_BYTES ? LONG_HEADER_BYTES : SHORT_HEADER_BYTES;
        const wanted = inPage < headerBytes ? headerBytes - inPage : this.#contentWanted(inPage);
        const piece = chunk.subarray(at, at + wanted);
        at += piece.length;
        this.#inSegment += piece.length;
        if (inPage >= headerBytes) yield* this.#takeContent(piece);
        else {
          this.#header.set(piece, inPage);
          if (piece.length === wanted) yield* this.#openPage(headerBytes);
        }
        if (this.#inSegment % PAGE_BYTES === 0) yield* this.#closePage();
      }
      if (this.#firstLsn !== undefined && this.#state === "records") yield* this.#handOut();
    } catch (error) {
      throw this.#located(error);
    }
  }

  /** Ends the input. Yields the blank tail, up to the end of the last segment that holds WAL. */
  *finish(): Generator<WalBatch, WalEnd> {
    try {
      if (this.#firstLsn === undefined) {
        readSegmentHeader(this.#header.subarray(0, this.#inSegment));
      }
      const { cluster, address } = this.#expected;
      const inputEnd = address + BigInt(this.#inSegment % PAGE_BYTES);
      if (this.#inSegment > 0 && !this.#options.allowPartial) throw this.#cutShort(inputEnd);
      const isCut = this.#state === "records";
      if (isCut || this.#state === "ending") this.#searchPastEnd();
      const end = { lsn: this.#framer.startLsn, hasFragment: this.#hasFragment };
      if (end.hasFragment) this.#warnOfFragment(isCut);
      const tailEnd = segmentStart(this.#lastCurrentPage, cluster.segmentBytes) +
        BigInt(cluster.segmentBytes);
      yield* this.#blanksTo(tailEnd < inputEnd ? tailEnd : inputEnd);
      return end;
    } catch (error) {
      throw this.#located(error);
    }
  }

  /** The rest of the page, or of the leading fragment and its padding if that ends sooner. */
  #contentWanted(inPage: number): number {
    const restOfPage = PAGE_BYTES - inPage;
    if (this.#leadingBytes === 0 || this.#leadingBytes > PAGE_BYTES) return restOfPage;
    return Math.min(restOfPage, align8(this.#leadingBytes) - inPage % 8);
  }

  *#openPage(headerBytes: number): Batches {
    if (this.#state === "padding") return;
    const opensSegment = headerBytes === LONG_HEADER_BYTES;
    const page = readPageHeader(this.#headerView);
    if (this.#firstLsn === undefined) this.#begin(page);
    const isReading = this.#state === "records";
    const isUsual = !opensSegment && page.timeline === this.#expected.timeline &&
      !(page.flags & PageFlag.overwrites) && isCurrent(page, this.#expected) &&
      (page.flags & PageFlag.continues ? page.remainingBytes : 0) === this.#missingBytes;
    // Before anything rare, check what is in hand: an earlier fault comes first.
    if (isReading && !isUsual) yield* this.#handOut();
    if (this.#state === "ending") this.#searchPastEnd();
    if (opensSegment && !isBlank(page)) this.#checkSegment();
    if (!isCurrent(page, this.#expected)) return this.#passLeftover(page);
    if (this.#doubt) throw this.#doubt;
    checkContinuation(page, this.#missingBytes, opensSegment);
    if (page.flags & PageFlag.overwrites) {
      // A standby needs the torn record's header to find this page. The rest may hold user data.
      this.#framer.skip(this.#framer.unframed.length, RECORD_HEADER_BYTES);
      this.#leadingBytes = 0;
      yield* this.#handOut();
    }
    this.#expected.timeline = page.timeline;
    this.#lastCurrentPage = page.address;
    this.#framer.addPageHeader(this.#header.subarray(0, headerBytes));
  }

  get #missingBytes(): number {
    return this.#leadingBytes || this.#framer.missingBytes;
  }

  #begin({ magic, timeline, address, flags, remainingBytes }: PageHeader): void {
    const { cluster } = readSegmentHeader(this.#header);
    this.#firstLsn = address;
    this.#expected = { cluster, magic, timeline, address };
    this.#framer = new Framer(cluster, address);
    if (!(flags & PageFlag.continues)) return;
    this.#leadingBytes = remainingBytes;
    this.#options.onWarning?.({
      code: "WAL_LEADING_FRAGMENT",
      message: `The input starts at ${formatLsn(address)} with the last ${remainingBytes} bytes ` +
        "of a record from the segment before; they are left out",
    });
  }

  #checkSegment(): void {
    const expected = this.#expected;
    const found = readSegmentHeader(this.#header);
    requireSameCluster(expected.cluster, found.cluster, "the segment before", {
      lsn: expected.address,
    });
    if (isCurrent(found, expected)) return;
    const lastSegment = segmentStart(this.#lastCurrentPage, expected.cluster.segmentBytes);
    const isRecycled = this.#doubt && isStale(found, expected) && found.address !== lastSegment;
    if (!isRecycled) throw wrongSegment(found, expected);
  }

  /** A blank or stale page ends the WAL. Anything else that is not current is damage. */
  #passLeftover(page: PageHeader): void {
    if (!isBlank(page) && !isStale(page, this.#expected)) {
      throw this.#doubt ?? wrongPage(page, this.#expected);
    }
    if (this.#state === "records") this.#beginEnding(wrongPage(page, this.#expected));
  }

  *#takeContent(piece: Uint8Array): Batches {
    if (this.#state === "padding" || this.#state === "ended") return;
    this.#framer.add(piece);
    if (this.#state === "ending") return;
    if (this.#leadingBytes > 0) {
      // Only whole words are skipped, so that the records after them stay aligned.
      const wholeBytes = this.#framer.unframed.length & ~7;
      this.#leadingBytes = Math.max(0, this.#leadingBytes - wholeBytes);
      this.#framer.skip(wholeBytes);
    }
    for (let stop; this.#state === "records" && (stop = this.#framer.frame()) !== "hungry";) {
      yield* this.#handOut();
      if (stop === "invalid" && this.#state === "records") {
        this.#beginEnding(this.#framer.invalidRecord());
      }
    }
  }

  *#closePage(): Batches {
    this.#expected.address += BigInt(PAGE_BYTES);
    if (this.#state === "ending") this.#searchPastEnd();
    if (this.#inSegment < this.#expected.cluster.segmentBytes) return;
    this.#inSegment = 0;
    if (this.#state !== "padding") return;
    yield* this.#blanksTo(this.#expected.address);
    this.#state = "records";
  }

  /** Verifies and yields the framed records, then acts on a landmark or a bad checksum. */
  *#handOut(): Batches {
    const bad = this.#framer.verify();
    let batch = this.#framer.batch(this.#expected.timeline);
    if (batch) {
      if (batch.offsets.length === 1) batch = this.#followLandmark(batch);
      yield batch;
      this.#framer.release();
    }
    if (!bad) return;
    const end = advanceLsn(bad.lsn, bad.totalBytes, this.#expected.cluster.segmentBytes);
    if (this.#lastCurrentPage >= end) throw bad.error;
    this.#beginEnding(bad.error);
  }

  #followLandmark(batch: WalBatch): WalBatch {
    const record = new RecordReader().load(batch).read(0);
    if (record.rmid !== Rmgr.xlog) return batch;
    const op = record.info & 0xf0;
    if (op === XlogOp.switch) this.#state = "padding";
    if (op !== XlogOp.checkpointShutdown && op !== XlogOp.endOfRecovery) return batch;
    // Both name their timeline after an eight-byte field. The page may still carry the old one.
    const timeline = Math.max(record.mainU32(8), batch.timeline);
    this.#expected.timeline = timeline;
    return { ...batch, timeline };
  }

  #beginEnding(doubt: WalsieveError): void {
    this.#state = "ending";
    this.#doubt = doubt;
    this.#leadingBytes = 0;
    this.#hasFragment = this.#framer.unframed.some((byte) => byte !== 0);
  }

  #searchPastEnd(): void {
    const isOnCurrentPage = this.#state === "records" ||
      this.#expected.address - this.#lastCurrentPage <= PAGE_BYTES;
    if (isOnCurrentPage) this.#hasFragment ||= this.#framer.unframed.some((byte) => byte !== 0);
    if (this.#framer.holdsLaterRecord()) throw this.#doubt ?? this.#overlongRecord();
    this.#state = "ended";
  }

  *#blanksTo(end: Lsn): Batches {
    const { cluster, timeline } = this.#expected;
    const data = new Uint8Array();
    const offsets = new Int32Array();
    const blank = { cluster, timeline, data, pageHeaders: data, offsets, positions: offsets };
    for (let startLsn = this.#framer.startLsn; startLsn < end; startLsn += BigInt(BATCH_BYTES)) {
      const byteLength = Math.min(BATCH_BYTES, Number(end - startLsn));
      yield { ...blank, startLsn, byteLength, tornHeaderBytes: 0 };
    }
    this.#framer.restartAt(end);
  }

  #warnOfFragment(isCut: boolean): void {
    const lsn = formatLsn(this.#framer.nextLsn);
    this.#options.onWarning?.(
      isCut
        ? {
          code: "WAL_TRAILING_FRAGMENT",
          message: `The record at ${lsn} goes on past the end of the input; it is left out`,
        }
        : {
          code: "WAL_TORN_END",
          message: `The WAL ends at ${lsn} in bytes that are no whole record, as after a crash ` +
            `or while it is being written; they are left out (${this.#doubt?.message})`,
        },
    );
  }

  #overlongRecord(): WalsieveError {
    return new WalsieveError(
      "WAL_BAD_RECORD",
      "Invalid record: its length reaches past the records that follow it",
      RESTORE_REMEDY,
      { lsn: this.#framer.nextLsn },
    );
  }

  #cutShort(lsn: Lsn): WalsieveError {
    return new WalsieveError(
      "WAL_TRUNCATED",
      `The segment is cut short: expected ${this.#expected.cluster.segmentBytes} bytes, ` +
        `found ${this.#inSegment}`,
      "Copy the segment again. If it is meant to be unfinished, name it .partial or pass --partial",
      { lsn },
    );
  }

  /** Adds the input position to an error. */
  #located(error: unknown): unknown {
    if (!(error instanceof WalsieveError)) return error;
    const { position } = error;
    if (this.#firstLsn === undefined) position.offset ??= 0;
    else {
      if (error.code === "WAL_UNSUPPORTED" || !position.lsn) position.lsn = this.#expected.address;
      position.offset ??= Number(position.lsn - this.#firstLsn);
    }
    return error;
  }
}

// Turns the bytes of consecutive segments into batches of checked records.
//
// WAL has no end marker: it ends at the first thing that is not a valid record, which is also how
// damage looks. So the walker keeps that first fault, `#endFault`, and reads on. If anything newer
// turns up, a page with the right address or a sound record, the fault was damage and is thrown.

import { WalsieveError, type WarningHandler } from "../base/errors.ts";
import { BATCH_BYTES, type WalBatch } from "./batch.ts";
import { align8, viewOf } from "../base/bytes.ts";
import {
  cutShort,
  leadingFragment,
  overlongRecord,
  tornEnd,
  trailingFragment,
} from "./end_messages.ts";
import { Framer } from "./framer.ts";
import { Kernel } from "./kernel/kernel.ts";
import { layoutOf } from "./layouts.ts";
import { type Lsn, minLsn } from "./lsn.ts";
import {
  advanceLsn,
  LONG_HEADER_BYTES,
  PAGE_BYTES,
  PageFlag,
  type PageHeader,
  readPageHeader,
  readSegmentHeader,
  requireSameCluster,
  SHORT_HEADER_BYTES,
} from "./page.ts";
import {
  checkContinuation,
  continuedBytes,
  type ExpectedPage,
  isBlank,
  isCurrent,
  isStale,
  isUsual,
  unannouncedTimeline,
  wrongPage,
  wrongSegment,
} from "./page_checks.ts";
import { RecordReader } from "./record.ts";
import { RECORD_HEADER_BYTES, rmidOf } from "./record_header.ts";
import { readThisTimeLineId } from "./records/xlog.ts";
import { Rmgr, XlogOp } from "./rmgr.ts";
import { segmentStart } from "./segment_name.ts";
import type { WantsMessage } from "./unread_message.ts";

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
 * `padding` follows a segment switch. `ending` reads the rest of the page with the first fault, or
 * a blank one after it, to search it for later records, and `ended` looks only at page headers.
 */
type State = "records" | "padding" | "ending" | "ended";

type Batches = Generator<WalBatch, void>;

/** Does no I/O. A batch is valid only until its generator resumes. */
export class Walker {
  /** Is set by {@link finish} and {@link abandon}, before they yield the blank tail. */
  end: WalEnd | undefined;
  readonly #options: WalkOptions;
  readonly #kernel = new Kernel();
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
  /** The first invalid thing: the end of the WAL, unless something newer follows it. */
  #endFault: WalsieveError | undefined;
  #hasFragment = false;
  /** No checksum covers a page's timeline, so a new one is a fault until a record announces it. */
  #unannounced: WalsieveError | undefined;

  /** @param wantsMessage A huge message for which this is false comes with meaningless content. */
  constructor(options: WalkOptions = {}, private readonly wantsMessage?: WantsMessage) {
    this.#options = options;
  }

  /** A buffer to read input into, which spares {@link push} a copy. Pushing other input overwrites it. */
  get inbox(): Uint8Array {
    return this.#kernel.inbox;
  }

  /** Whether the input has stopped in a record with more than a batch of it still to come. */
  get isInHugeRecord(): boolean {
    return this.#firstLsn !== undefined && this.#framer.missingBytes > BATCH_BYTES;
  }

  /**
   * Takes the next bytes of input, cut anywhere, and yields every record that is whole. With
   * `hasMore` it may keep some for a fuller batch, until a call without it.
   */
  *push(chunk: Uint8Array, hasMore = false): Batches {
    try {
      for (let at = 0; at < chunk.length;) {
        const inPage = this.#inSegment % PAGE_BYTES;
        const headerBytes = this.#inSegment < PAGE_BYTES ? LONG_HEADER_BYTES : SHORT_HEADER_BYTES;
        const usualBytes = inPage === 0 ? this.#addUsualPages(chunk.subarray(at)) : 0;
        const wanted = inPage < headerBytes ? headerBytes - inPage : this.#contentWanted(inPage);
        const bytes = chunk.subarray(at, at + (usualBytes || wanted));
        at += bytes.length;
        this.#inSegment += bytes.length;
        if (usualBytes > 0) yield* this.#frameUntilFull();
        else if (inPage >= headerBytes) yield* this.#takeContent(bytes);
        else {
          this.#header.set(bytes, inPage);
          if (bytes.length === wanted) yield* this.#openPage(headerBytes);
        }
        if (this.#inSegment % PAGE_BYTES === 0) yield* this.#closePage();
      }
      if (!hasMore && this.#firstLsn !== undefined && this.#state === "records") {
        yield* this.#handOut();
      }
    } catch (error) {
      throw this.#locate(error);
    }
  }

  /** Ends the input. Yields the blank tail, up to the end of the last segment that holds WAL. */
  *finish(): Batches {
    try {
      if (this.#firstLsn === undefined) {
        readSegmentHeader(this.#header.subarray(0, this.#inSegment));
      }
      const { address, cluster } = this.#expected;
      const inputEnd = address + BigInt(this.#inSegment % PAGE_BYTES);
      if (this.#inSegment > 0 && !this.#options.allowPartial) {
        throw cutShort(cluster.segmentBytes, this.#inSegment, inputEnd);
      }
      if (this.#state === "records" || this.#state === "ending") this.#searchPastEnd();
      const { startLsn } = this.#framer;
      this.end = { lsn: startLsn, hasFragment: this.#hasFragment };
      if (this.#hasFragment) {
        const fault = this.#endFault;
        this.#options.onWarning?.(
          fault ? tornEnd(startLsn, fault) : trailingFragment(this.#framer.nextLsn),
        );
      }
      yield* this.#blanksTo(minLsn(this.#tailEnd, inputEnd));
    } catch (error) {
      throw this.#locate(error);
    }
  }

  /** In place of {@link finish}, after a fault: ends the WAL where the last batch did. */
  *abandon(lsn: Lsn): Batches {
    this.end = { lsn, hasFragment: true };
    this.#framer.restartAt(lsn);
    this.#lastCurrentPage = lsn;
    yield* this.#blanksTo(this.#tailEnd);
  }

  /** The end of the last segment that holds WAL. */
  get #tailEnd(): Lsn {
    const { segmentBytes } = this.#expected.cluster;
    return segmentStart(this.#lastCurrentPage, segmentBytes) + BigInt(segmentBytes);
  }

  /**
   * The fast path, for whole pages in the middle of a segment whose headers are as expected. It
   * returns how many bytes it took, and leaves the last page to be finished and closed.
   */
  #addUsualPages(bytes: Uint8Array): number {
    if (this.#state !== "records" || this.#leadingBytes > 0 || this.#inSegment === 0) return 0;
    const expected = this.#expected;
    const inSegment = bytes.subarray(0, expected.cluster.segmentBytes - this.#inSegment);
    const taken = this.#framer.addUsualPages(inSegment, expected);
    if (taken === 0) return 0;
    expected.address += BigInt(taken - PAGE_BYTES);
    this.#lastCurrentPage = expected.address;
    return taken;
  }

  *#frameUntilFull(): Batches {
    yield* this.#frame();
    if (this.#state === "records" && this.#framer.isFull) yield* this.#handOut();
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
    if (this.#state === "records") {
      const { address } = this.#expected;
      // Before anything rare, check what is in hand: an earlier fault comes first.
      if (
        opensSegment || !isUsual(this.#headerView, 0, this.#expected, address, this.#missingBytes)
      ) {
        yield* this.#handOut();
      } else if (this.#framer.isFull) yield* this.#handOut();
    }
    if (this.#state === "ending") this.#searchPastEnd();
    if (opensSegment && !isBlank(page)) this.#checkSegment();
    if (!isCurrent(page, this.#expected)) return this.#passLeftover(page);
    if (this.#endFault) yield* this.#resumeAfterSwitch(this.#endFault);
    checkContinuation(page, this.#expected, this.#missingBytes, opensSegment);
    if (page.timeline > this.#expected.timeline) {
      this.#unannounced = unannouncedTimeline(page, this.#expected);
    }
    if (page.flags & layoutOf(this.#expected.cluster).pageFlags.overwrites) {
      // A standby needs the torn record's header to find this page. The rest may hold user data.
      this.#framer.skip(this.#framer.unframed.length, RECORD_HEADER_BYTES);
      this.#leadingBytes = 0;
      yield* this.#handOut();
    }
    this.#expected.timeline = page.timeline;
    this.#lastCurrentPage = page.address;
    this.#framer.addPageHeader(this.#header.subarray(0, headerBytes));
  }

  /**
   * A current page after the first fault means damage, with one exception. If the input began with the last
   * one or two words of a split switch record, then what looked like the end was padding.
   */
  *#resumeAfterSwitch(fault: WalsieveError): Batches {
    const { address } = this.#expected;
    const readBytes = Number(this.#framer.startLsn - this.#firstLsn!) - LONG_HEADER_BYTES;
    const wasSwitch = readBytes > 0 && readBytes < RECORD_HEADER_BYTES && !this.#hasFragment;
    if (!wasSwitch || address !== this.#tailEnd) throw fault;
    yield* this.#blanksTo(address);
    this.#endFault = undefined;
    this.#state = "records";
  }

  get #missingBytes(): number {
    return this.#leadingBytes || this.#framer.missingBytes;
  }

  #begin({ magic, timeline, address, flags, remainingBytes }: PageHeader): void {
    const { cluster } = readSegmentHeader(this.#header);
    this.#firstLsn = address;
    this.#expected = { cluster, magic, timeline, address };
    this.#framer = new Framer(cluster, address, this.#kernel, this.wantsMessage);
    if (!(flags & PageFlag.continues)) return;
    this.#leadingBytes = remainingBytes;
    this.#options.onWarning?.(leadingFragment(address, remainingBytes));
  }

  #checkSegment(): void {
    const expected = this.#expected;
    const found = readSegmentHeader(this.#header);
    requireSameCluster(expected.cluster, found.cluster, "the segment before", {
      lsn: expected.address,
    });
    if (isCurrent(found, expected)) return;
    const lastSegment = segmentStart(this.#lastCurrentPage, expected.cluster.segmentBytes);
    const isRecycled = this.#endFault && isStale(found, expected) &&
      found.address !== lastSegment &&
      found.timeline <= expected.timeline;
    if (!isRecycled) throw wrongSegment(found, expected);
  }

  /** A blank or stale page ends the WAL. Anything else that is not current is damage. */
  #passLeftover(page: PageHeader): void {
    if (!isBlank(page) && !isStale(page, this.#expected)) {
      throw this.#endFault ?? wrongPage(page, this.#expected);
    }
    if (this.#state === "ended" && isBlank(page)) {
      // A hole in the file may end in the middle of this page.
      this.#framer.restartAt(this.#framer.startLsn);
      this.#state = "ending";
    }
    if (this.#state !== "records") return;
    const fault = wrongPage(page, this.#expected);
    const isOfOldTimeline = page.address >= this.#expected.address;
    const carriesOn = page.address === this.#expected.address &&
      continuedBytes(page) === this.#missingBytes;
    // If the page fits what came before it, a timeline is damaged, here or there.
    if (carriesOn) throw fault;
    this.#beginEnding(fault);
    // An abandoned timeline's records look newer than ours, so its page is not searched.
    if (isOfOldTimeline) this.#searchPastEnd();
  }

  *#takeContent(bytes: Uint8Array): Batches {
    if (this.#state === "padding" || this.#state === "ended") return;
    this.#framer.add(bytes);
    if (this.#state === "ending") return;
    if (this.#leadingBytes > 0) {
      // Only whole words are skipped, so that the records after them stay aligned.
      const wholeBytes = this.#framer.unframed.length & ~7;
      this.#leadingBytes = Math.max(0, this.#leadingBytes - wholeBytes);
      this.#framer.skip(wholeBytes);
    }
    yield* this.#frame();
  }

  *#frame(): Batches {
    while (this.#state === "records") {
      const stop = this.#framer.frame();
      if (stop === "needsInput") return;
      yield* this.#handOut();
      if (stop === "invalid" && this.#state === "records") {
        this.#beginEnding(this.#framer.invalidRecord());
      }
    }
  }

  *#closePage(): Batches {
    if (this.#unannounced && this.#state === "records") yield* this.#handOut();
    if (this.#unannounced) throw this.#unannounced;
    this.#expected.address += BigInt(PAGE_BYTES);
    if (this.#state === "ending") this.#searchPastEnd();
    if (this.#inSegment < this.#expected.cluster.segmentBytes) return;
    this.#inSegment = 0;
    if (this.#state !== "padding") return;
    yield* this.#blanksTo(this.#expected.address);
    this.#state = "records";
  }

  /** Verifies and yields the framed records, then acts on a control record or a bad checksum. */
  *#handOut(): Batches {
    const bad = this.#framer.verify();
    let batch = this.#framer.batch(this.#expected.timeline);
    if (batch) {
      if (batch.offsets.length === 1) batch = this.#followControlRecord(batch);
      if (this.#unannounced && !hasOnlyXlogRecords(batch)) throw this.#unannounced;
      yield batch;
      this.#framer.release();
    }
    if (!bad) return;
    const end = advanceLsn(bad.lsn, bad.totalBytes, this.#expected.cluster.segmentBytes);
    if (this.#lastCurrentPage >= end) throw bad.error;
    this.#beginEnding(bad.error);
  }

  #followControlRecord(batch: WalBatch): WalBatch {
    const record = new RecordReader().load(batch).read(0);
    if (record.rmid !== Rmgr.xlog) return batch;
    const { op } = record;
    if (op === XlogOp.switch) this.#state = "padding";
    if (op !== XlogOp.checkpointShutdown && op !== XlogOp.endOfRecovery) return batch;
    // The page may still carry the old timeline.
    const timeline = readThisTimeLineId(record);
    if (timeline < batch.timeline) return batch;
    this.#expected.timeline = timeline;
    this.#unannounced = undefined;
    return { ...batch, timeline };
  }

  #beginEnding(fault: WalsieveError): void {
    this.#state = "ending";
    this.#endFault = fault;
    this.#leadingBytes = 0;
    this.#hasFragment = this.#framer.unframed.some((byte) => byte !== 0);
  }

  #searchPastEnd(): void {
    const isOnCurrentPage = this.#state === "records" ||
      this.#expected.address - this.#lastCurrentPage <= PAGE_BYTES;
    if (isOnCurrentPage) this.#hasFragment ||= this.#framer.unframed.some((byte) => byte !== 0);
    if (this.#framer.holdsLaterRecord()) {
      throw this.#endFault ?? overlongRecord(this.#framer.nextLsn);
    }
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

  /** Adds the input position to an error. */
  #locate(error: unknown): unknown {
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

/** Nothing else can come between a timeline's first byte and the record that announces it. */
function hasOnlyXlogRecords(batch: WalBatch): boolean {
  return batch.offsets.every((_, index) => rmidOf(batch, index) === Rmgr.xlog);
}

// Crafts WAL that a server would take too long to write. Tests have pg_waldump confirm it.

import { MARKER, MEGABYTE } from "./fixtures.ts";
import { newestMajor } from "./majors.ts";
import {
  dataView,
  expectedOutput,
  type Fate,
  headerBytesAt,
  mainDataHeader,
  PAGE,
  sealed,
} from "./wal_format.ts";

export const MAGICS: Record<number, number> = {
  15: 0xd110,
  16: 0xd113,
  17: 0xd116,
  18: 0xd118,
  19: 0xd122,
};

export interface Draft {
  rmid: number;
  info: number;
  body: Uint8Array;
  /** What the filter must do with it. */
  isKept: boolean;
}

export function words(...values: number[]) {
  return new Uint8Array(Uint32Array.from(values).buffer);
}

/** A body with nothing but this main data. */
export function mainData(data: ArrayLike<number>) {
  const header = mainDataHeader(data.length + (data.length > 255 ? 5 : 2));
  return Uint8Array.from([...header, ...Array.from(data)]);
}

function filledBody(totalBytes: number, text: string) {
  const body = new Uint8Array(totalBytes - 24);
  body.set(new TextEncoder().encode(text).subarray(0, body.length));
  for (let done = text.length; done < body.length; done *= 2) body.copyWithin(done, 0, done);
  body.set(mainDataHeader(body.length));
  return body;
}

/** A record of any length but 25 that is dropped: an extension's, full of the marker. */
export function dropped(totalBytes: number): Draft {
  return { rmid: 128, info: 0x10, body: filledBody(totalBytes, MARKER), isKept: false };
}

/** A record of any length but 25 that is kept: an XLOG_NOOP with content. */
export function kept(totalBytes: number): Draft {
  return { rmid: 0, info: 0x20, body: filledBody(totalBytes, "keep me"), isKept: true };
}

/** A heap LOCK record for block 0 of a file in database 5. */
export function heapWrite(fileNumber: number, isKept: boolean): Draft {
  const block = [0, 0, 0, 0, ...words(1663, 5, fileNumber, 0)];
  const body = Uint8Array.from([...block, ...mainData(words(700, 1))]);
  return { rmid: 10, info: 0x60, body, isKept };
}

export interface BuilderOptions {
  major?: number;
  segmentBytes?: number;
  startLsn?: bigint;
  systemId?: bigint;
}

export class WalBuilder {
  readonly fates: Fate[] = [];
  /** The whole records. A torn one is among the fates only. */
  readonly records: Fate[] = [];
  timeline = 1;
  readonly #options: Required<BuilderOptions>;
  #bytes = new Uint8Array();
  #at = 0;
  #previous: bigint;
  #isTorn = false;

  constructor(options: BuilderOptions = {}) {
    const { segmentBytes = MEGABYTE } = options;
    const startLsn = 3n * BigInt(segmentBytes);
    this.#options = { major: newestMajor, segmentBytes, startLsn, systemId: 77n, ...options };
    this.#previous = this.#options.startLsn - 64n;
  }

  /** The segments so far. */
  get wal() {
    const { segmentBytes } = this.#options;
    return this.#bytes.slice(0, Math.ceil(this.#at / segmentBytes) * segmentBytes);
  }

  get expected() {
    return expectedOutput(this.wal, this.fates);
  }

  add(...drafts: Draft[]) {
    for (const draft of drafts) {
      const fate = this.#write(draft, Infinity);
      this.records.push(fate);
      this.fates.push(fate);
      this.#previous = fate.lsn;
    }
    return this;
  }

  /** Adds kept and dropped records of about this size, so that the next starts at this offset. */
  fillTo(offset: number, size = 3000) {
    for (let room; (room = this.#roomUpTo(offset)) > 0;) {
      const length = room < size + 32 ? room : size - this.records.length % 8;
      this.add(this.records.length % 3 ? dropped(length) : kept(length));
    }
    return this;
  }

  switch() {
    this.add({ rmid: 0, info: 0x40, body: new Uint8Array(), isKept: true });
    this.#at = this.wal.length;
    return this;
  }

  /** Writes a record up to this offset, a page's start, and goes on as recovery from a crash does. */
  tearAt(offset: number) {
    const written = this.#roomUpTo(offset);
    const { lsn } = this.#write(dropped(written + 500), written);
    this.fates.push({ lsn, length: Math.min(24, written), isKept: true });
    this.#isTorn = true;
    const body = mainData(new Uint8Array(BigUint64Array.of(lsn, 0n).buffer));
    return this.add({ rmid: 0, info: 0xd0, body, isKept: true });
  }

  /** Starts the next timeline with an END_OF_RECOVERY record, after these others. */
  promote(...drafts: Draft[]) {
    const body = mainData(words(0, 0, this.timeline + 1, this.timeline++, 0, 0));
    return this.add(...drafts, { rmid: 0, info: 0x90, body, isKept: true });
  }

  #roomUpTo(offset: number) {
    let room = offset - this.#at;
    for (let page = Math.ceil(this.#at / PAGE) * PAGE; page < offset; page += PAGE) {
      room -= headerBytesAt(page, this.#options.segmentBytes);
    }
    return room;
  }

  #write({ rmid, info, body, isKept }: Draft, limit: number): Fate {
    const record = new Uint8Array(24 + body.length);
    record.set(words(record.length, rmid === 0 ? 0 : 700));
    dataView(record).setBigUint64(8, this.#previous, true);
    record.set([info, rmid], 16);
    record.set(body, 24);
    sealed(record);
    if (this.#at % PAGE === 0) this.#openPage(0);
    const lsn = this.#options.startLsn + BigInt(this.#at);
    for (let done = 0; done < Math.min(limit, record.length);) {
      if (this.#at % PAGE === 0) this.#openPage(record.length - done);
      const piece = record.subarray(done, done + PAGE - this.#at % PAGE);
      this.#bytes.set(piece, this.#at);
      this.#at += piece.length + 7 & ~7;
      done += piece.length;
    }
    return { lsn, length: record.length, isKept };
  }

  #openPage(remainingBytes: number) {
    const { major, segmentBytes, startLsn, systemId } = this.#options;
    if (this.#at === this.#bytes.length) {
      const grown = new Uint8Array(2 * this.#at || segmentBytes);
      grown.set(this.#bytes);
      this.#bytes = grown;
    }
    const headerBytes = headerBytesAt(this.#at, segmentBytes);
    const overwrites = major >= 19 ? 4 : 8;
    const flags = (remainingBytes ? 1 : 0) | (headerBytes === 40 ? 2 : 0) |
      (this.#isTorn ? overwrites : 0);
    const header = words(MAGICS[major] | flags << 16, this.timeline, 0, 0, remainingBytes, 0);
    dataView(header).setBigUint64(8, startLsn + BigInt(this.#at), true);
    this.#bytes.set(header, this.#at);
    if (headerBytes === 40) {
      dataView(this.#bytes).setBigUint64(this.#at + 24, systemId, true);
      this.#bytes.set(words(segmentBytes, PAGE), this.#at + 32);
    }
    this.#at += headerBytes;
    this.#isTorn = false;
  }
}

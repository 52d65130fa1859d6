// The JSON that says what became of each record of a segment. It is written as bytes and as it
// goes, since it is nearly as large as the segment.

import { viewOf, wordsOf } from "../base/bytes.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import type { ClusterInfo } from "../wal/page.ts";
import { infoOf, rmidOf, totalBytesOf } from "../wal/record_header.ts";
import { Tally } from "./tally.ts";
import { type ClassifiedBatch, Route } from "../classify/classified_batch.ts";

const FORMAT_VERSION = 1;
const encoder = new TextEncoder();
const ENTRY_START = wordsOf(encoder.encode(',\n{"offset":'));
const LONGEST_ENTRY_BYTES = 96;
const ENDING_COUNT = 4096;
const ENDING_WORDS = 18;

// Entries are written a word at a time: for so few bytes, `set` takes several times as long.
const buffer = new Uint8Array(256 * 1024);
const view = viewOf(buffer);
/**
 * The text after the offset, in a hash table by length, type and fate. Few of those combinations
 * occur. An entry is the record's length, its type and fate, the text's length, and the text.
 */
const endings = new Int32Array(ENDING_COUNT * ENDING_WORDS);

export class ManifestWriter {
  readonly #write: (bytes: Uint8Array) => void;
  readonly #startLsn: Lsn;
  readonly #tally = new Tally();
  #isEmpty = true;

  constructor(write: (bytes: Uint8Array) => void, cluster: ClusterInfo, startLsn: Lsn) {
    this.#write = write;
    this.#startLsn = startLsn;
    const head = JSON.stringify({
      format_version: FORMAT_VERSION,
      major: cluster.major,
      system_id: String(cluster.systemId),
      start_lsn: formatLsn(startLsn),
      segment_bytes: cluster.segmentBytes,
    });
    write(encoder.encode(`${head.slice(0, -1)},\n"records":[`));
  }

  /** Adds the batch's records from index `from` up to `to`, which must start in this segment. */
  add(batch: ClassifiedBatch, from: number, to: number): void {
    this.#tally.add(batch, from, to);
    const base = Number(batch.startLsn - this.#startLsn);
    let end = 0;
    for (let index = from; index < to; index++) {
      if (end + LONGEST_ENTRY_BYTES > buffer.length) end = this.#flush(end);
      for (let word = 0; word < ENTRY_START.length; word++, end += 4) {
        view.setInt32(end, ENTRY_START[word], true);
      }
      end = writeDigits(base + batch.positions[index] | 0, end);
      const isKept = batch.routes[index] & Route.shadow;
      const kind = isKept << 16 | rmidOf(batch, index) << 8 | infoOf(batch, index);
      end = writeEnding(totalBytesOf(batch, index), kind, end);
    }
    if (end > 0) this.#flush(end);
  }

  finish(segment: string, seededFiles: number): void {
    const stats = JSON.stringify(this.#tally.stats(seededFiles));
    this.#write(encoder.encode(`\n],\n"segment":${JSON.stringify(segment)},\n"stats":${stats}}\n`));
  }

  #flush(end: number): number {
    // The first entry has no comma before it.
    this.#write(buffer.subarray(this.#isEmpty ? 1 : 0, end));
    this.#isEmpty = false;
    return 0;
  }
}

function writeDigits(value: number, start: number): number {
  let end = start + 1;
  for (let limit = 10; value >= limit; limit *= 10) end++;
  for (let at = end - 1; at >= start; at--, value = value / 10 | 0) buffer[at] = 48 + value % 10;
  return end;
}

function writeEnding(totalBytes: number, kind: number, start: number): number {
  const entry = (totalBytes + (Math.imul(kind, 0x9e3779b1) >>> 20) & ENDING_COUNT - 1) *
    ENDING_WORDS;
  if (endings[entry] !== totalBytes || endings[entry + 1] !== kind) {
    const text = `,"len":${totalBytes},"rmid":${kind >> 8 & 0xff},"info":${kind & 0xff},` +
      `"kind":"${kind >> 16 ? "kept" : "dropped"}"}`;
    endings.set([totalBytes, kind, text.length], entry);
    encoder.encodeInto(text, new Uint8Array(endings.buffer, (entry + 3) * 4, text.length));
  }
  const end = start + endings[entry + 2];
  for (let at = start, word = entry + 3; at < end; at += 4) {
    view.setInt32(at, endings[word++], true);
  }
  return end;
}

// The JSON that says what became of each record of a segment. It is written as bytes and as it
// goes, since it is nearly as large as the segment.

import { wordsOf } from "../wal/bytes.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import type { ClusterInfo } from "../wal/page.ts";
import { Tally } from "./tally.ts";
import { type ClassifiedBatch, Route } from "./verdicts.ts";

const FORMAT_VERSION = 1;
const encoder = new TextEncoder();
const ENTRY_START = encoder.encode(',\n{"offset":');
const LONGEST_ENTRY_BYTES = 96;
const MAX_CACHED_ENDINGS = 16_384;

const buffer = new Uint8Array(256 * 1024);
/** The text after the offset, by length, type and fate. Few of those combinations occur. */
const endings = new Map<number, Uint8Array>();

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
    const words = wordsOf(batch.data);
    const base = Number(batch.startLsn - this.#startLsn);
    let end = 0;
    for (let index = from; index < to; index++) {
      if (end + LONGEST_ENTRY_BYTES > buffer.length) end = this.#flush(end);
      buffer.set(ENTRY_START, end);
      end = writeDigits(base + batch.positions[index], end + ENTRY_START.length);
      const at = batch.offsets[index] >> 2;
      const ending = endingOf(
        words[at],
        words[at + 4] & 0xffff,
        batch.routes[index] & Route.shadow,
      );
      buffer.set(ending, end);
      end += ending.length;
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

function endingOf(totalBytes: number, type: number, isKept: number): Uint8Array {
  const key = totalBytes * 2 ** 17 + type * 2 + isKept;
  let ending = endings.get(key);
  if (!ending) {
    if (endings.size >= MAX_CACHED_ENDINGS) endings.clear();
    const kind = isKept ? "kept" : "dropped";
    ending = encoder.encode(
      `,"len":${totalBytes},"rmid":${type >> 8},"info":${type & 0xff},"kind":"${kind}"}`,
    );
    endings.set(key, ending);
  }
  return ending;
}

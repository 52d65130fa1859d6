// The JSON that says what became of each record of a segment. It is written as bytes and as it
// goes, since it is nearly as large as the segment.

import { type Kernel, KernelFinder } from "../wal/kernel/kernel.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import type { ClusterInfo } from "../wal/page.ts";
import { infoOf, rmidOf, totalBytesOf } from "../wal/record_header.ts";
import { Tally } from "./tally.ts";
import { type ClassifiedBatch, Route } from "../classify/classified_batch.ts";

const FORMAT_VERSION = 1;
const encoder = new TextEncoder();
/** No entry is longer, even with what the kernel writes past its end. */
const LONGEST_ENTRY_BYTES = 96;
/** As in manifest.as. */
const PHRASE_BYTES = 32;

/** An entry is these four phrases, with a number after each of the first two. */
const BEFORE_OFFSET = ',\n{"offset":';
const BEFORE_LENGTH = ',"len":';
const rmidPhrase = (rmid: number): string => `,"rmid":${rmid}`;
const infoPhrase = (info: number, isKept: boolean): string =>
  `,"info":${info},"kind":"${isKept ? "kept" : "dropped"}"}`;

export class ManifestWriter {
  readonly #write: (bytes: Uint8Array) => void;
  readonly #startLsn: Lsn;
  readonly #tally = new Tally();
  readonly #kernels = new KernelFinder();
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
    const kernel = this.#kernels.find(batch);
    if (!kernel) {
      for (let index = from; index < to; index++) this.#writeEntries(entryOf(batch, index, base));
      return;
    }
    loadPhrases(kernel);
    kernel.loadRoutes(batch);
    const step = Math.floor(kernel.manifest.length / LONGEST_ENTRY_BYTES);
    for (let index = from; index < to; index += step) {
      const size = kernel.loops.writeEntries(index, Math.min(to, index + step), base);
      this.#writeEntries(kernel.manifest.subarray(0, size));
    }
  }

  finish(segment: string, seededFiles: number): void {
    const stats = JSON.stringify(this.#tally.stats(seededFiles));
    this.#write(encoder.encode(`\n],\n"segment":${JSON.stringify(segment)},\n"stats":${stats}}\n`));
  }

  #writeEntries(entries: Uint8Array): void {
    // The first entry has no comma before it.
    this.#write(entries.subarray(this.#isEmpty ? 1 : 0));
    this.#isEmpty = false;
  }
}

/** For a batch that is too large for a kernel, as one huge record makes it. */
function entryOf(batch: ClassifiedBatch, index: number, base: number): Uint8Array {
  const isKept = Boolean(batch.routes[index] & Route.shadow);
  return encoder.encode(
    `${BEFORE_OFFSET}${base + batch.positions[index]}${BEFORE_LENGTH}${
      totalBytesOf(batch, index)
    }` +
      rmidPhrase(rmidOf(batch, index)) + infoPhrase(infoOf(batch, index), isKept),
  );
}

/** Gives a kernel, once, every phrase that an entry can have. */
function loadPhrases({ phrases }: Kernel): void {
  if (phrases[0] !== 0) return;
  const bytes = Array.from({ length: 256 }, (_, byte) => byte);
  const texts = [
    BEFORE_OFFSET,
    BEFORE_LENGTH,
    ...bytes.map(rmidPhrase),
    ...bytes.map((info) => infoPhrase(info, false)),
    ...bytes.map((info) => infoPhrase(info, true)),
  ];
  const withLength = (text: string): string =>
    text.padEnd(PHRASE_BYTES - 1) + String.fromCharCode(text.length);
  encoder.encodeInto(texts.map(withLength).join(""), phrases);
}

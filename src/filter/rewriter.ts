// Lays a classified batch out as WAL again. The output starts as zeros and gets only page headers,
// kept records and the heads of NOOPs, so nothing else of the input can reach it.

import { align8, viewOf, wordsOf } from "../wal/bytes.ts";
import { BATCH_BYTES } from "../wal/framer.ts";
import { PAGE_BYTES, pageHeaderBytes } from "../wal/page.ts";
import { RecordReader } from "../wal/record.ts";
import { RECORD_HEADER_BYTES, recordCrc, RecordHeader } from "../wal/record_header.ts";
import { Rmgr, TablespaceOp } from "../wal/rmgr.ts";
import { NOOP_HEAD_WORDS, writeNoopHead } from "./noop.ts";
import { type ClassifiedBatch, Route } from "./verdicts.ts";

const NOOP_HEAD_BYTES = NOOP_HEAD_WORDS * 4;
/** Up to this size a loop copies faster than a call to `set`. */
const SMALL_RECORD_BYTES = 128;

/** Does no I/O. A result is valid until the next call. */
export class Rewriter {
  readonly #reused = new Uint8Array(2 * BATCH_BYTES);
  readonly #head = new Int32Array(NOOP_HEAD_WORDS);
  #output: Uint8Array = this.#reused;
  /** The offset of the output's first byte in its segment. */
  #inSegment = 0;
  #segmentBytes = 0;

  rewrite(batch: ClassifiedBatch): Uint8Array {
    const { byteLength, cluster } = batch;
    this.#output = byteLength <= this.#reused.length
      ? this.#reused.subarray(0, byteLength).fill(0)
      : new Uint8Array(byteLength);
    this.#segmentBytes = cluster.segmentBytes;
    this.#inSegment = Number(batch.startLsn % BigInt(cluster.segmentBytes));
    this.#writePageHeaders(batch.pageHeaders);
    this.#scatter(batch.data.subarray(0, batch.tornHeaderBytes), 0);
    this.#writeRecords(batch);
    return this.#output;
  }

  #writePageHeaders(headers: Uint8Array): void {
    let position = -this.#inSegment & (PAGE_BYTES - 1);
    for (let at = 0; at < headers.length; position += PAGE_BYTES) {
      const size = pageHeaderBytes(this.#inSegment + position, this.#segmentBytes);
      this.#output.set(headers.subarray(at, at += size), position);
    }
  }

  #writeRecords(batch: ClassifiedBatch): void {
    const { offsets, positions, routes } = batch;
    const source = wordsOf(batch.data);
    const target = wordsOf(this.#output);
    const inSegment = this.#inSegment;
    for (let index = 0; index < offsets.length; index++) {
      const from = offsets[index] >> 2;
      const position = positions[index];
      const totalBytes = source[from];
      const room = PAGE_BYTES - ((inSegment + position) & (PAGE_BYTES - 1));
      if (!(routes[index] & Route.shadow)) {
        if (room < NOOP_HEAD_BYTES || totalBytes === RECORD_HEADER_BYTES) {
          this.#writeSplitNoop(source, from, position);
        } else writeNoopHead(source, from, target, position >> 2);
      } else if (
        totalBytes <= SMALL_RECORD_BYTES && totalBytes <= room && !isTablespace(source[from + 4])
      ) {
        const to = position >> 2;
        const whole = totalBytes >> 2;
        for (let word = 0; word < whole; word++) target[to + word] = source[from + word];
        // Padding is outside the checksum, so it is not passed on.
        if (totalBytes & 3) {
          target[to + whole] = source[from + whole] & ~(-1 << (totalBytes & 3) * 8);
        }
      } else this.#scatter(keptBytes(batch, index, totalBytes), position);
    }
  }

  #writeSplitNoop(source: Int32Array, from: number, position: number): void {
    writeNoopHead(source, from, this.#head, 0);
    const length = Math.min(NOOP_HEAD_BYTES, align8(source[from]));
    this.#scatter(new Uint8Array(this.#head.buffer, 0, length), position);
  }

  /** Copies bytes to a position, stepping over page headers. */
  #scatter(bytes: Uint8Array, position: number): void {
    for (let at = 0; at < bytes.length;) {
      const offset = this.#inSegment + position;
      const inPage = offset & (PAGE_BYTES - 1);
      const skipped = inPage === 0 ? pageHeaderBytes(offset, this.#segmentBytes) : 0;
      const piece = bytes.subarray(at, at + PAGE_BYTES - inPage - skipped);
      this.#output.set(piece, position + skipped);
      at += piece.length;
      position += skipped + piece.length;
    }
  }
}

function isTablespace(typeWord: number): boolean {
  return (typeWord & 0xfff0) === (Rmgr.tablespace << 8 | TablespaceOp.create);
}

function keptBytes(batch: ClassifiedBatch, index: number, totalBytes: number): Uint8Array {
  const start = batch.offsets[index];
  const record = batch.data.subarray(start, start + totalBytes);
  if (!isTablespace(record[RecordHeader.info] | record[RecordHeader.rmid] << 8)) return record;
  // With its path, a standby on the source's host would write into the source's own files. With
  // none, it makes the tablespace inside its data directory. The path follows the OID.
  const pathStart = new RecordReader().load(batch).read(index).mainAt(0, 4) + 4 - start;
  const inPlace = record.slice().fill(0, pathStart);
  const view = viewOf(inPlace);
  view.setInt32(RecordHeader.crc, recordCrc(view, 0), true);
  return inPlace;
}

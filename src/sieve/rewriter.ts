// Lays a classified batch out as WAL again. The output starts as zeros and gets only page headers,
// kept records, the heads of NOOPs and images of empty indexes, so nothing else of the input can
// reach it.

import { wordsOf } from "../base/bytes.ts";
import { emptyIndexRecord } from "../wal/empty_index.ts";
import { type Kernel, KernelFinder } from "../wal/kernel/kernel.ts";
import { PAGE_BYTES, pageHeaderBytes } from "../wal/page.ts";
import { RecordReader } from "../wal/record.ts";
import { infoOf, rmidOf, setRecordCrc, totalBytesOf } from "../wal/record_header.ts";
import { readTblspcCreate } from "../wal/records/tablespace.ts";
import { Rmgr, TablespaceOp } from "../wal/rmgr.ts";
import { loadLinkTable, NOOP_TYPE, noopHead } from "./noop.ts";
import { type ClassifiedBatch, Route } from "../classify/classified_batch.ts";

const CREATE_TABLESPACE = Rmgr.tablespace << 8 | TablespaceOp.create;

/** Turns batches into WAL. A result is valid as long as its batch is, and until the next call. */
export class Rewriter {
  readonly #kernels = new KernelFinder();
  #output: Uint8Array = new Uint8Array();
  /** The offset of the output's first byte in its segment. */
  #inSegment = 0;
  #segmentBytes = 0;

  rewrite(batch: ClassifiedBatch): Uint8Array {
    const { byteLength, cluster } = batch;
    const found = this.#kernels.find(batch);
    const kernel = found && byteLength <= found.output.length ? found : undefined;
    this.#output = kernel?.output.subarray(0, byteLength) ?? new Uint8Array(byteLength);
    this.#segmentBytes = cluster.segmentBytes;
    this.#inSegment = Number(batch.startLsn % BigInt(cluster.segmentBytes));
    kernel?.loops.beginOutput();
    this.#writeRecords(batch, kernel);
    kernel?.loops.clearOutput(byteLength);
    this.#writePageHeaders(batch.pageHeaders);
    this.#scatter(batch.data.subarray(0, batch.tornHeaderBytes), 0);
    if (batch.emptiedIndexes) this.#writeEmptyIndexes(batch);
    return this.#output;
  }

  #writePageHeaders(headers: Uint8Array): void {
    const from = wordsOf(headers);
    const to = wordsOf(this.#output);
    let position = -this.#inSegment & (PAGE_BYTES - 1);
    for (let at = 0; at < from.length; position += PAGE_BYTES) {
      const words = pageHeaderBytes(this.#inSegment + position, this.#segmentBytes) >> 2;
      for (let word = 0; word < words; word++) to[(position >> 2) + word] = from[at++];
    }
  }

  /** The kernel writes most records, and stops at each of the others. */
  #writeRecords(batch: ClassifiedBatch, kernel: Kernel | undefined): void {
    const count = batch.offsets.length;
    if (kernel) loadLinkTable(kernel);
    kernel?.loadRoutes(batch);
    for (let index = 0; index < count; index++) {
      if (kernel) {
        index = kernel.loops.writeRecords(
          index,
          count,
          batch.startLsn,
          batch.byteLength,
          this.#segmentBytes,
          NOOP_TYPE,
          CREATE_TABLESPACE,
        );
      }
      if (index === count) break;
      const isKept = batch.routes[index] & Route.shadow;
      const bytes = isKept ? keptBytes(batch, index) : noopHead(batch, index, kernel?.byLength);
      this.#scatter(bytes, batch.positions[index]);
    }
  }

  /** Replaces the NOOPs of the records that should empty an index. */
  #writeEmptyIndexes(batch: ClassifiedBatch): void {
    for (const [index, indexes] of batch.emptiedIndexes!) {
      if (batch.routes[index] & Route.shadow) continue;
      this.#scatter(emptyIndexRecord(bytesOf(batch, index), indexes), batch.positions[index]);
    }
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

function bytesOf(batch: ClassifiedBatch, index: number): Uint8Array {
  const start = batch.offsets[index];
  return batch.data.subarray(start, start + totalBytesOf(batch, index));
}

function keptBytes(batch: ClassifiedBatch, index: number): Uint8Array {
  const record = bytesOf(batch, index);
  const type = rmidOf(batch, index) << 8 | infoOf(batch, index) & 0xf0;
  if (type !== CREATE_TABLESPACE) return record;
  // With its path, a standby on the source's host would write into the source's own files. With
  // none, it makes the tablespace inside its data directory.
  const { tsPath } = readTblspcCreate(new RecordReader().load(batch).read(index));
  const inPlace = record.slice().fill(0, record.length - tsPath.length);
  setRecordCrc(inPlace);
  return inPlace;
}

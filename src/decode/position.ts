// A change's position: three numbers in hexadecimal, of fixed width, so that positions sort as text.
//
//                      first               second               third
//   a change           its commit's LSN    its record's LSN     counts that record's changes
//   a schema change    its commit's LSN    0                    the table's OID
//   a loaded row       the load's LSN - 1  the load's rank      counts the load's rows and truncates
//
// So a row has the same position whichever other tables are chosen. No record starts at an odd LSN,
// which leaves a load a place of its own before the commit that may start at the load's LSN. The rank
// of a load from the source is its snapshot's LSN, so one that is repeated has other positions.

import { ByteWriter } from "../base/byte_writer.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { BatchHead } from "./change_batch.ts";
import { Entry, type EntryCursor } from "./entry.ts";

/** The length of a position's text. */
export const POSITION_BYTES = 44;

const DASH = 0x2d;
const WORD = 2 ** 32;
/** The two digits of each byte, as little-endian half words. */
const HEX = Uint16Array.from({ length: 256 }, (_, byte) => {
  const digits = byte.toString(16).toUpperCase().padStart(2, "0");
  return digits.charCodeAt(0) | digits.charCodeAt(1) << 8;
});

/** Gives each change its position. It must see every entry, even those that are not written. */
export class Positions {
  /** The halves of the second number, and the third. The row kernel advances these too. */
  recordHigh = 0;
  recordLow = 0;
  ordinal = 0;
  /** The halves of the first number. */
  #commitHigh = 0;
  #commitLow = 0;
  readonly #lsn = new DataView(new ArrayBuffer(8));

  /** Call it at the first batch of each transaction, message or load. */
  begin({ kind, transaction }: Pick<BatchHead, "kind" | "transaction">): void {
    const { commitLsn, loadRank = 0n } = transaction;
    if (kind === "loaded") return this.#beginLoad(commitLsn - 1n, loadRank);
    this.#setCommit(commitLsn);
    this.recordHigh = this.recordLow = this.ordinal = 0;
  }

  /** Moves to a schema change. Those come before a transaction's entries, in the order of their OIDs. */
  advanceToSchemaChange(tableOid: number): void {
    this.ordinal = tableOid;
  }

  /** Moves to the entry at the cursor. One whose LSN is not a later one counts with the last record. */
  advance({ view, newStart }: EntryCursor): void {
    const at = newStart - Entry.bytes + Entry.lsn;
    const low = view.getUint32(at, true);
    const high = view.getUint32(at + 4, true);
    if (high > this.recordHigh || (high === this.recordHigh && low > this.recordLow)) {
      this.recordHigh = high;
      this.recordLow = low;
      this.ordinal = 0;
    } else this.ordinal++;
  }

  /** Appends the present position. */
  writeTo(out: ByteWriter): void {
    this.writeCommitPart(out);
    this.writeRecordPart(out);
  }

  /** Appends what follows {@link writeCommitPart}. */
  writeRecordPart(out: ByteWriter): void {
    writeWord(this.recordHigh, out);
    writeWord(this.recordLow, out);
    out.byte(DASH);
    out.reserve(2);
    out.view.setUint16(out.length, HEX[this.ordinal / WORD & 0xff], true);
    out.length += 2;
    writeWord(this.ordinal % WORD, out);
  }

  /** Appends what all positions of the transaction start with: the first number and its dash. */
  writeCommitPart(out: ByteWriter): void {
    writeWord(this.#commitHigh, out);
    writeWord(this.#commitLow, out);
    out.byte(DASH);
  }

  toString(): string {
    const out = new ByteWriter(POSITION_BYTES);
    this.writeTo(out);
    return new TextDecoder().decode(out.written());
  }

  /** A load that ranks no higher than the last, as another database's may, counts on from that. */
  #beginLoad(first: Lsn, second: bigint): void {
    const joined = (high: number, low: number): bigint => BigInt(high) << 32n | BigInt(low);
    const isAtSameLsn = first === joined(this.#commitHigh, this.#commitLow);
    if (isAtSameLsn && second <= joined(this.recordHigh, this.recordLow)) return;
    this.#setCommit(first);
    this.recordHigh = Number(second >> 32n);
    this.recordLow = Number(second & 0xffffffffn);
    this.ordinal = -1;
  }

  #setCommit(lsn: Lsn): void {
    this.#lsn.setBigUint64(0, lsn);
    this.#commitHigh = this.#lsn.getUint32(0);
    this.#commitLow = this.#lsn.getUint32(4);
  }
}

function writeWord(word: number, out: ByteWriter): void {
  out.reserve(8);
  const { view, length } = out;
  view.setInt32(length, HEX[word >>> 24] | HEX[word >>> 16 & 0xff] << 16, true);
  view.setInt32(length + 4, HEX[word >>> 8 & 0xff] | HEX[word & 0xff] << 16, true);
  out.length += 8;
}

// The members that all lines of a transaction share, up to the part of `position` that they share:
//
//   ,"database":"shop","xid":757,"lsn":"0/1A2B3C0","time":"...","position":"0000000001A2B3C0-

import { ByteWriter } from "../../base/byte_writer.ts";
import { viewOf } from "../../base/bytes.ts";
import type { StoredBatch } from "../../decode/change_batch.ts";
import type { Positions } from "../../decode/position.ts";
import { printTimestamptz } from "../../values/datetime.ts";
import { writeInteger } from "../../values/digits.ts";
import type { Lsn } from "../../wal/lsn.ts";
import { Snippet } from "../format.ts";
import { writeName } from "./strings.ts";
import { ValueText } from "./value_text.ts";
import { spellTimestamptz } from "./values.ts";

const [LSN, TIME, POSITION] = [',"lsn":"', '","time":', ',"position":"'].map((text) =>
  Snippet.of((out) => out.ascii(text))
);

export class Stamp {
  readonly text = new ByteWriter(256);
  readonly #hasDatabase: boolean;
  /** By the database's name, all that comes before the xid. */
  readonly #openings = new Map<string, Snippet>();
  /** Holds an LSN or a time as it is stored. */
  readonly #stored = new Uint8Array(8);
  readonly #view = viewOf(this.#stored);
  readonly #printedTime = new ByteWriter(64);
  readonly #value = new ValueText();

  constructor(hasDatabase: boolean) {
    this.#hasDatabase = hasDatabase;
  }

  /** Loaded rows have no xid, and a message outside any transaction has no time either. */
  set({ kind, database: { name }, transaction }: StoredBatch, positions: Positions): void {
    const out = this.text;
    out.length = 0;
    (this.#openings.get(name) ?? this.#newOpening(name)).writeTo(out);
    if (kind === "rows") writeInteger(transaction.xid, out);
    else out.ascii("null");
    LSN.writeTo(out);
    this.#writeLsn(transaction.commitLsn);
    TIME.writeTo(out);
    if (kind === "message") out.ascii("null");
    else this.#writeTime(transaction.time);
    POSITION.writeTo(out);
    positions.writeCommitPart(out);
  }

  /** As `formatLsn`, whose strings would be a good part of a small transaction's cost. */
  #writeLsn(lsn: Lsn): void {
    this.#view.setBigUint64(0, lsn);
    writeHex(this.#view.getUint32(0), this.text);
    this.text.ascii("/");
    writeHex(this.#view.getUint32(4), this.text);
  }

  #writeTime(time: bigint): void {
    const printed = this.#printedTime;
    printed.length = 0;
    this.#view.setBigInt64(0, time, true);
    printTimestamptz(this.#stored, this.#view, 0, 8, printed);
    spellTimestamptz(this.#value.open(printed.bytes, printed.view, 0, printed.length), this.text);
  }

  #newOpening(database: string): Snippet {
    const opening = Snippet.of((out) => {
      if (this.#hasDatabase) {
        out.ascii(',"database":');
        writeName(new TextEncoder().encode(database), out);
      }
      out.ascii(',"xid":');
    });
    this.#openings.set(database, opening);
    return opening;
  }
}

/** In capitals, with no leading zeros. */
function writeHex(word: number, out: ByteWriter): void {
  for (let shift = 31 - Math.clz32(word | 1) & ~3; shift >= 0; shift -= 4) {
    out.byte("0123456789ABCDEF".charCodeAt(word >>> shift & 15));
  }
}

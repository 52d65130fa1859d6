// A huge message that nobody reads is not kept, and yet is checked like any other record.

import assert from "node:assert/strict";
import { concat } from "../../src/base/bytes.ts";
import { Fragment } from "../../src/wal/record_header.ts";
import { Rmgr } from "../../src/wal/rmgr.ts";
import { Walker } from "../../src/wal/walker.ts";
import { noise } from "../support/compression.ts";
import { MEGABYTE } from "../support/fixtures.ts";
import { Random } from "../support/random.ts";
import { type Draft, dropped, WalBuilder, words } from "../support/wal_builder.ts";
import { dataView, PAGE } from "../support/wal_format.ts";

const [OURS, OTHER] = [5, 6];
const random = new Random(32);
const CONTENT = noise(random, 4 * MEGABYTE).map((byte) => byte | 1);

function message(database: number, size: number, fragments: number[] = []): Draft {
  const prefix = new TextEncoder().encode("p\0");
  const main = concat([
    words(database, 1, prefix.length, 0, size, 0),
    prefix,
    CONTENT.subarray(0, size),
  ]);
  const body = concat([Uint8Array.of(...fragments, Fragment.mainLong), words(main.length), main]);
  return { rmid: Rmgr.logicalMessage, info: 0, body, isKept: false };
}

/** For each record, its LSN and how many of its bytes are not zero. */
function walk(wal: Uint8Array) {
  const walker = new Walker({}, (database, prefix) => database === OURS && `${prefix}` === "112");
  const records: { lsn: bigint; heldBytes: number }[] = [];
  for (let at = 0; at < wal.length;) {
    const chunk = wal.subarray(at, at += 1 + random.below(random.pick([16, PAGE, MEGABYTE])));
    for (const { data, offsets, positions, startLsn } of walker.push(chunk, true)) {
      for (const [index, offset] of offsets.entries()) {
        const end = offset + dataView(data).getUint32(offset, true);
        let heldBytes = 0;
        for (let from = offset; from < end; from++) heldBytes += Math.sign(data[from]);
        records.push({ lsn: startLsn + BigInt(positions[index]), heldBytes });
      }
    }
  }
  return records;
}

Deno.test("only a huge message that is wanted is held whole", () => {
  const size = () => CONTENT.length - random.below(PAGE);
  const builder = new WalBuilder({ segmentBytes: 16 * MEGABYTE }).add(
    dropped(100),
    message(OTHER, size()),
    message(OTHER, size(), [Fragment.origin, 1, 0, Fragment.topXid, 9, 0, 0, 0]),
    message(OURS, size()),
    dropped(100),
  ).switch();
  const records = walk(builder.wal);
  assert.deepEqual(records.map(({ lsn }) => lsn), builder.records.map(({ lsn }) => lsn));
  assert.deepEqual(
    records.slice(1, 4).map(({ heldBytes }) => Math.round(heldBytes / MEGABYTE)),
    [2, 2, 4],
  );
});

Deno.test("damage to the part of a message that is not held is found", () => {
  const { wal } = new WalBuilder().add(message(OTHER, CONTENT.length), dropped(3 * PAGE)).switch();
  for (const page of [300, 400, 509, 510, 511]) {
    const damaged = wal.slice();
    damaged[page * PAGE + 100 + random.below(PAGE - 100)] ^= 1 << random.below(8);
    assert.throws(() => walk(damaged), { code: "WAL_BAD_CRC" });
  }
});

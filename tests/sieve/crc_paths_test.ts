// The addon stays loaded once a test has loaded it, so these tests have a file of their own, and their
// order matters.

import assert from "node:assert/strict";
import { nativeCrc } from "../../src/wal/crc32c.ts";
import { flipBit } from "../support/compression.ts";
import { assertSameBytes, MEGABYTE } from "../support/fixtures.ts";
import { faultOf, sieve } from "../support/sieve.ts";
import { dropped, kept, WalBuilder } from "../support/wal_builder.ts";

/** @param cuts Where to cut the input. A cut early in the huge record makes the stream load the addon. */
async function assertChecksums(cuts: number[]) {
  const builder = new WalBuilder().add(dropped(3 * MEGABYTE + 3), kept(70_000));
  for (let length = 26; length < 1200; length++) builder.add(dropped(length), kept(length));
  assertSameBytes((await sieve(builder.wal, cuts)).output, builder.expected);
  for (const { lsn } of [builder.records[0], builder.records[100]]) {
    const damaged = flipBit(builder.wal, (Number(lsn) - 3 * MEGABYTE + 30) * 8);
    assert.equal((await faultOf(sieve(damaged, cuts), "WAL_BAD_CRC")).position.lsn, lsn);
  }
}

Deno.test("Checksums are right without the addon", async () => {
  await assertChecksums([]);
  assert.equal(nativeCrc(), undefined);
});

Deno.test("A huge record loads the addon, and checksums are the same with it", async () => {
  await assertChecksums([65_536]);
  assert(nativeCrc());
});

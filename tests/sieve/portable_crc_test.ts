// The addon is loaded once for a whole test file, so the case without it has a file of its own.

import assert from "node:assert/strict";
import { nativeCrc } from "../../src/wal/crc32c.ts";
import { flipBit } from "../support/compression.ts";
import { assertSameBytes, MEGABYTE } from "../support/fixtures.ts";
import { faultOf, sieve } from "../support/sieve.ts";
import { dropped, kept, WalBuilder } from "../support/wal_builder.ts";

Deno.test("Checksums are the same without the addon", { permissions: "none" }, async () => {
  const builder = new WalBuilder().add(dropped(3 * MEGABYTE + 3), kept(70_000));
  for (let length = 26; length < 1200; length++) builder.add(dropped(length), kept(length));
  assertSameBytes((await sieve(builder.wal)).output, builder.expected);
  assert.equal(nativeCrc(), undefined);
  for (const { lsn } of [builder.records[0], builder.records[100]]) {
    const damaged = flipBit(builder.wal, (Number(lsn) - 3 * MEGABYTE + 30) * 8);
    assert.equal((await faultOf(sieve(damaged), "WAL_BAD_CRC")).position.lsn, lsn);
  }
});

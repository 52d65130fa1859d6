import assert from "node:assert/strict";
import { assertSameBytes, holdsText, MARKER, MEGABYTE } from "../support/fixtures.ts";
import { testOnEachMajor } from "../support/majors.ts";
import { assertSieves, faultOf, sieve } from "../support/sieve.ts";
import {
  type Draft,
  dropped,
  heapWrite,
  kept,
  mainData,
  WalBuilder,
  words,
} from "../support/wal_builder.ts";
import { checksum, endOf } from "../support/wal_format.ts";
import { extentsOf, waldump } from "../support/waldump.ts";

const encode = (text: string) => new TextEncoder().encode(text);

async function assertAllNoops(builder: WalBuilder) {
  const records = await waldump(await assertSieves(builder));
  assert.deepEqual(extentsOf(records), extentsOf(builder.records));
  assert(records.every(({ type }) => type === "NOOP"));
}

Deno.test("A NOOP of every length is the one that the format prescribes", async () => {
  const builder = new WalBuilder();
  // The second round meets cached checksums. No record has a body of one byte.
  for (const make of [dropped, kept, dropped]) {
    for (let length = 24; length <= 1200; length++) if (length !== 25) builder.add(make(length));
  }
  await assertAllNoops(builder);
});

Deno.test("So is a NOOP that is longer than any table or buffer", async () => {
  const builder = new WalBuilder();
  for (const size of [2 ** 13, 2 ** 14, 2 ** 16, 2 ** 18]) {
    for (const extra of [-1, 0, 1, 28, 29, 32, 33]) builder.add(dropped(size + extra), kept(size));
  }
  await assertAllNoops(builder.add(kept(3 * MEGABYTE + 1), dropped(2 ** 24 + 30), dropped(24)));
});

Deno.test("Padding after a record is not passed on", async () => {
  const builder = new WalBuilder();
  for (const size of [26, 200, 9000]) {
    for (let extra = 0; extra < 8; extra++) builder.add(kept(size + extra), dropped(size + extra));
  }
  const { wal } = builder;
  for (const record of builder.records) {
    const end = endOf(wal, record);
    wal.fill(0xee, end, end + 7 & ~7);
  }
  assertSameBytes((await sieve(wal)).output, builder.expected);
});

Deno.test("An extension's records are dropped, even for a catalog's pages", async () => {
  const builder = new WalBuilder();
  for (const rmid of [128, 200, 255]) {
    builder.add({ ...dropped(80), rmid, info: 0xf0 }, { ...heapWrite(1259, false), rmid });
  }
  await assertAllNoops(builder);
});

Deno.test("An unknown resource manager or record type stops the run", async () => {
  for (const [rmid, info] of [[22, 0], [127, 0], [0, 0xc0], [7, 0x10]]) {
    const builder = new WalBuilder().add(kept(40), { ...dropped(80), rmid, info }, kept(40));
    const { position } = await faultOf(sieve(builder.wal), "WAL_UNKNOWN_RECORD");
    assert.equal(position.lsn, builder.records[1].lsn);
  }
});

Deno.test("A body of one byte is refused, since no NOOP has one", async () => {
  const { wal } = new WalBuilder().add({ ...dropped(24), body: Uint8Array.of(255) }, kept(40));
  await faultOf(sieve(wal), "WAL_BAD_RECORD");
});

Deno.test("A logical message is dropped, in a transaction or not", async () => {
  const builder = new WalBuilder();
  for (const isTransactional of [0, 1]) {
    const data = [
      ...words(5, isTransactional, 4, 0, MARKER.length, 0),
      ...encode(`app\0${MARKER}`),
    ];
    builder.add({ rmid: 21, info: 0, body: mainData(data), isKept: false });
  }
  assert.match((await waldump(builder.wal))[0].description, /prefix "app"/);
  await assertAllNoops(builder);
});

Deno.test("A new tablespace loses its path, wherever its record lies", async () => {
  const create = (path: string): Draft => {
    const body = mainData([...words(16400), ...encode(path), 0]);
    return { rmid: 5, info: 0, body, isKept: true };
  };
  for (const path of ["/srv/disk", `/srv/${"deep/".repeat(80)}disk`]) {
    for (const place of [800, MEGABYTE - 32]) {
      const build = (text: string) => new WalBuilder().fillTo(place).add(create(text), kept(40));
      const { output } = await sieve(build(path).wal);
      assertSameBytes(output, build("\0".repeat(path.length)).expected);
      assert(!holdsText(output, "/srv"));
      assert.equal((await waldump(output)).at(-2)!.description, 'CREATE 16400 ""');
    }
  }
});

testOnEachMajor("A relation map in one segment routes a write in the next", async (major) => {
  const map = new Uint8Array(major === 15 ? 512 : 524);
  const checked = major === 15 ? 504 : 520;
  map.set(words(0x592717, 1, 1259, 50000));
  map.set(words(checksum(map.subarray(0, checked))), checked);
  const body = mainData([...words(5, 1663, map.length), ...map]);
  const builder = new WalBuilder({ major }).add({ rmid: 7, info: 0, body, isKept: true }).switch();
  await assertSieves(
    builder.add(heapWrite(50000, true), heapWrite(50001, false), heapWrite(1255, true)),
  );
});

import assert from "node:assert/strict";
import { WalsieveError } from "../../mod.ts";
import { concat } from "../../src/base/bytes.ts";
import { flipBit } from "../support/compression.ts";
import { assertSameBytes, fixtureFiles, holdsText, MARKER, MEGABYTE } from "../support/fixtures.ts";
import { testOnEachMajor } from "../support/majors.ts";
import { Random } from "../support/random.ts";
import { faultOf, sieve } from "../support/sieve.ts";
import { dropped, kept, WalBuilder, words } from "../support/wal_builder.ts";
import {
  endOf,
  expectedOutput,
  type Fate,
  geometryOf,
  headerBytesAt,
  PAGE,
  readRecord,
  sealed,
  writeRecord,
} from "../support/wal_format.ts";
import { assertFiltered, extentsOf, waldump } from "../support/waldump.ts";

const START = 3n * BigInt(MEGABYTE);

/** Two segments. Page 5 starts between records, and pages 9 to 11 lie inside one. */
function sample() {
  return new WalBuilder().fillTo(5 * PAGE, 200).fillTo(8 * PAGE + 800).add(dropped(4 * PAGE))
    .fillTo(MEGABYTE + 4 * PAGE + 800).switch();
}

function patched(wal: Uint8Array, offset: number, bytes: ArrayLike<number>) {
  const copy = wal.slice();
  copy.set(bytes, offset);
  return copy;
}

async function assertFault(wal: Uint8Array, code: string, offset: number) {
  for (const cuts of [[], [offset, offset + 9, offset + PAGE]]) {
    const error = await faultOf(sieve(wal, cuts), code);
    assert.deepEqual(error.position, { offset, lsn: START + BigInt(offset) });
  }
}

Deno.test("A wrong page header is an error at that page", async () => {
  const { wal } = sample();
  for (const page of [2, 5, 10].map((number) => number * PAGE)) {
    await assertFault(patched(wal, page, [0x0d]), "WAL_BAD_PAGE", page);
    await assertFault(patched(wal, page + 3, [1]), "WAL_BAD_PAGE", page);
    await assertFault(patched(wal, page + 2, [wal[page + 2] | 2]), "WAL_BAD_PAGE", page);
    await assertFault(patched(wal, page + 2, new Uint8Array(20)), "WAL_BAD_PAGE", page);
    await assertFault(patched(wal, page, new Uint8Array(PAGE)), "WAL_BAD_PAGE", page);
    await assertFault(patched(wal, page + 4, [0]), "WAL_BAD_PAGE", page);
    await assertFault(patched(wal, page + 4, [2]), "WAL_TIMELINE", page);
    for (const shift of [PAGE, MEGABYTE, -MEGABYTE]) {
      const address = words(Number(START) + page + shift);
      await assertFault(patched(wal, page + 8, address), "WAL_BAD_PAGE", page);
    }
  }
  await assertFault(patched(wal, 10 * PAGE + 16, words(8)), "WAL_BAD_PAGE", 10 * PAGE);
});

Deno.test("A wrong timeline inside a long record is not taken for the end of the WAL", async () => {
  const { wal } = new WalBuilder().add(dropped(MEGABYTE / 2), kept(40)).switch();
  await assertFault(patched(wal, 4, [3]), "WAL_BAD_PAGE", PAGE);
  await assertFault(patched(wal, 3 * PAGE + 4, [3]), "WAL_TIMELINE", 3 * PAGE);
});

Deno.test("A segment that is not the next one is named for what it is", async () => {
  const first = new WalBuilder().add(kept(40)).switch().wal;
  const next = (options: object) =>
    new WalBuilder({ startLsn: START + BigInt(MEGABYTE), ...options }).add(kept(40)).switch().wal;
  const cases: [string, Uint8Array][] = [
    ["WAL_OTHER_CLUSTER", next({ systemId: 78n })],
    ["WAL_OTHER_CLUSTER", patched(next({}), 0, [first[0] === 0x10 ? 0x13 : 0x10])],
    ["WAL_GAP", next({ startLsn: START + 2n * BigInt(MEGABYTE) })],
    ["WAL_OUT_OF_ORDER", first],
    ["WAL_NOT_WAL", new Uint8Array(MEGABYTE).fill(65)],
    ["WAL_UNSUPPORTED", patched(next({}), 0, [0x0d])],
  ];
  for (const [code, second] of cases) await assertFault(concat([first, second]), code, MEGABYTE);
  // Its first record links back to a record that the first segment does not have.
  await assertFault(concat([first, next({})]), "WAL_BAD_RECORD", MEGABYTE + 40);
});

Deno.test("A wrong length, link or checksum is an error at that record", async () => {
  const { wal, records } = sample();
  // The last two have nothing after them but the rest of their page.
  for (const record of [records[1], records[300], records.at(-2)!]) {
    const offset = Number(record.lsn - START);
    const withRecord = (at: number, bytes: ArrayLike<number>, mends: boolean) => {
      const changed = patched(readRecord(wal, record), at, bytes);
      const copy = wal.slice();
      writeRecord(copy, record.lsn, mends ? sealed(changed) : changed);
      return copy;
    };
    await assertFault(withRecord(30, [0xff], false), "WAL_BAD_CRC", offset);
    await assertFault(withRecord(8, words(8), true), "WAL_BAD_RECORD", offset);
    for (const length of [0, 23, 2 ** 30, 2 ** 32 - 1]) {
      await assertFault(withRecord(0, words(length), false), "WAL_BAD_RECORD", offset);
    }
  }
});

Deno.test("Every bit of a page header is checked, or does not matter", async () => {
  const { wal, fates } = new WalBuilder().fillTo(3 * PAGE + 800, 700).switch();
  for (const page of [0, PAGE, 3 * PAGE]) {
    for (let bit = 0; bit < 8 * headerBytesAt(page, MEGABYTE); bit++) {
      // Only a file's name can contradict the first page's address.
      if (page === 0 && bit >> 6 === 1) continue;
      await judge(wal, flipBit(wal, page * 8 + bit), fates, `bit ${bit} of page ${page}`);
    }
  }
});

/** Resolves to undefined on a typed error with a position. Anything else that is thrown is a bug. */
function attempt(wal: Uint8Array, label: string, cuts?: number[]) {
  return sieve(wal, cuts).catch((error) => {
    assert(error instanceof WalsieveError, `${label}: ${error.stack}`);
    assert((error.position.offset ?? error.position.lsn) !== undefined && error.remedy, label);
    return undefined;
  });
}

/** Damage must give an error, the right output, or with a warning all but the last record or two. */
async function judge(wal: Uint8Array, damaged: Uint8Array, fates: Fate[], label: string) {
  const result = await attempt(damaged, label);
  if (!result) return "error";
  const { output, warnings } = result;
  // Page headers pass as they are, and no reader looks at some of their bits.
  for (let page = 0; page < output.length; page += PAGE) {
    const end = page + headerBytesAt(page, MEGABYTE);
    if (output[page] === 0) continue;
    assertSameBytes(output.subarray(page, end), damaged.subarray(page, end), label);
    assertSameBytes(output.subarray(page + 4, page + 8), wal.subarray(page + 4, page + 8), label);
    output.set(wal.subarray(page, end), page);
  }
  const hasEndedEarly = warnings.includes("WAL_TORN_END");
  const count = hasEndedEarly ? (await waldump(output)).length : fates.length;
  assert(count >= fates.length - 2, `${label}: only ${count} of ${fates.length} records`);
  assertSameBytes(output, expectedOutput(wal, fates.slice(0, count)), label);
  return hasEndedEarly ? "prefix" : "whole";
}

Deno.test("Random damage gives an error, the right output, or a prefix and a warning", async () => {
  const random = new Random();
  const { wal, fates } = new WalBuilder().fillTo(2 * PAGE, 90).add(dropped(3 * PAGE))
    .fillTo(7 * PAGE + 2000, 500).switch();
  const end = endOf(wal, fates.at(-1)!);
  const outcomes = new Set();
  for (let round = 0; round < 600; round++) {
    const at = random.pick([
      random.below(end + 100),
      end - 1 - random.below(600),
      Number(random.pick(fates).lsn - START) + random.below(24),
    ]);
    // A run of zeros that reaches the end could not be told from WAL that ends sooner.
    const size = Math.max(1, Math.min(random.pick([2, 8, 30, 512, PAGE]), end - 30 - at));
    const from = random.below(end - size);
    const damaged = random.pick([
      () => flipBit(wal, at * 8 + random.below(8)),
      () => patched(wal, at, new Uint8Array(size)),
      () => patched(wal, at, new Uint8Array(size).map(() => random.below(256))),
      () => patched(wal, at, wal.subarray(from, from + size)),
    ])();
    outcomes.add(await judge(wal, damaged, fates, `round ${round}, ${size} bytes at ${at}`));
  }
  assert.deepEqual([...outcomes].sort(), ["error", "prefix", "whole"]);
});

testOnEachMajor("Damaged records with mended checksums never crash the filter", async (major) => {
  const random = new Random(major);
  const [first, second] = Object.values(fixtureFiles(major));
  const wal = concat([first, second]);
  const records = await assertFiltered(wal, (await sieve(wal)).output);
  const byType = [
    ...Map.groupBy(records, ({ rmgr, type, isKept }) => rmgr + type + isKept).values(),
  ];
  const { startLsn } = geometryOf(wal);
  let passed = 0;
  for (let round = 0; round < 200; round++) {
    const record = random.pick(random.pick(byType));
    const bytes = readRecord(wal, record);
    for (let count = 1 + random.below(3); count > 0; count--) {
      const reach = Math.min(bytes.length - 16, random.pick([2, 40, 120, bytes.length]));
      bytes[16 + random.below(reach)] = random.pick([0, 1, 255, random.below(256)]);
    }
    const damaged = wal.slice();
    writeRecord(damaged, record.lsn, sealed(bytes));
    const label = `round ${round}, ${record.type} at ${record.lsn - startLsn}`;
    const result = await attempt(damaged, label);
    if (!result || passed++ % 20 !== 0) continue;
    // Whatever is let through is still sound WAL. A changed record may be routed otherwise.
    const again = await sieve(result.output);
    assertSameBytes(again.output, result.output, label);
    if (!record.isKept && !holdsText(result.output, MARKER)) {
      assert.deepEqual(extentsOf(await waldump(result.output)), extentsOf(records), label);
    }
  }
  assert(passed > 0 && passed < 200);
});

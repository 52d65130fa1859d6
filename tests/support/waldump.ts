// pg_waldump, the judge of what WAL holds.

import assert from "node:assert/strict";
import { parseLsn } from "../../src/wal/lsn.ts";
import { advanceLsn } from "../../src/wal/page.ts";
import { dumpSegments } from "../../tools/postgres/waldump.ts";
import { assertSameBytes, holdsText, MARKER, Scratch } from "./fixtures.ts";
import { MAGICS } from "./wal_builder.ts";
import {
  dataView,
  expectedOutput,
  type Extent,
  type Fate,
  geometryOf,
  splitSegments,
} from "./wal_format.ts";

export interface DumpedRecord extends Extent {
  rmgr: string;
  /** Such as `INSERT+INIT`. */
  type: string;
  description: string;
  /** The files that its blocks are in, as `tablespace/database/number`. */
  files: string[];
}

const LINE =
  /^rmgr: (\S+) +len \(rec\/tot\): +\d+\/ *(\d+), tx: +\d+, lsn: (\S+), prev \S+, desc: (.*)/gm;

/** Runs pg_waldump on a run of segments. It stops, with a complaint, where the WAL does. */
export async function runWaldump(wal: Uint8Array, args: string[] = []) {
  const magic = dataView(wal).getUint16(0, true);
  const major = Number(Object.keys(MAGICS).find((key) => MAGICS[Number(key)] === magic));
  using scratch = new Scratch();
  // It follows no history, but it reads any timeline's pages under one timeline's names.
  const files = splitSegments(wal);
  const folder = scratch.folder(files);
  return await dumpSegments(major, Object.keys(files).map((name) => `${folder}/${name}`), args);
}

export async function waldump(wal: Uint8Array): Promise<DumpedRecord[]> {
  return Array.from((await runWaldump(wal)).matchAll(LINE), ([, rmgr, length, lsn, text]) => ({
    lsn: parseLsn(lsn)!,
    length: Number(length),
    rmgr,
    type: text.split(" ", 1)[0],
    description: text.slice(0, 200),
    files: Array.from(text.matchAll(/blkref #\d+: rel (\S+)/g), ([, file]) => file),
  }));
}

export function extentsOf(records: readonly Extent[]) {
  return records.map(({ lsn, length }) => `${lsn}+${length}`);
}

/**
 * Checks filtered WAL against its source, byte for byte: pg_waldump finds the same records in both,
 * each is its old self, its NOOP or the image of an empty index, and there is nothing else. Returns
 * the source's records.
 */
export async function assertFiltered(wal: Uint8Array, output: Uint8Array) {
  const [before, after] = await Promise.all([waldump(wal), waldump(output)]);
  assert.deepEqual(extentsOf(after), extentsOf(before));
  const adopted = wal.slice();
  const records = before.map((record, at) => {
    const isEmptyIndex = after[at].type === "FPI" && adoptEmptyIndex(adopted, output, after[at]);
    return { ...record, isKept: after[at].type !== "NOOP" && !isEmptyIndex };
  });
  const fates = before.flatMap((original, at): Fate[] => {
    const record = { ...original, isKept: after[at].type !== "NOOP" };
    const [, torn] = /^OVERWRITE_CONTRECORD lsn (\S+);/.exec(record.description) ?? [];
    return torn ? [{ lsn: parseLsn(torn)!, length: 24, isKept: true }, record] : [record];
  });
  assertSameBytes(output, expectedOutput(adopted, fates));
  assert(!holdsText(output, MARKER));
  return records;
}

/** If the output has other bytes for a record, checks that they are nearly all zeros, and copies them. */
function adoptEmptyIndex(wal: Uint8Array, output: Uint8Array, { lsn, length }: Extent) {
  const { startLsn, segmentBytes } = geometryOf(wal);
  const start = Number(lsn - startLsn);
  const end = Number(advanceLsn(lsn, length, segmentBytes) - startLsn);
  const bytes = output.subarray(start, end);
  if (bytes.every((byte, at) => byte === wal[start + at])) return false;
  // Two empty metapages, with the headers of the record and of one page of WAL, take less than this.
  assert(bytes.subarray(200).every((byte, at) => byte === 0 || (start + 200 + at) % 8192 < 40));
  wal.set(bytes, start);
  return true;
}

// Changes the corpus's records and follows them all the way to each output.

import assert from "node:assert/strict";
import { WalsieveError } from "../../src/base/errors.ts";
import type { Random } from "../support/random.ts";
import { PAGE } from "../support/wal_format.ts";
import { decoded, freshMirror, printed, WAL } from "./corpus.ts";
import { attempt, HARMLESS, outcomeOf } from "./outcome.ts";
import { assembled, layOut, type Sample, samplesOf } from "./records.ts";
import { encoded } from "./rows.ts";

const snapshotLsn = freshMirror().lsn;
export const SAMPLES = samplesOf(WAL);
/** The snapshot is tied to the records before it, so those stay as they are. */
const FIRST = SAMPLES.findIndex(({ lsn }) => lsn >= snapshotLsn) + 1;
export const FREE_SAMPLES = SAMPLES.slice(FIRST);
export const RIGHT_TEXTS = printed(decoded(WAL, freshMirror()));

/** Replays the WAL, with others in place of some records, until a while after the last of those. */
export function replay(replaced: Map<Sample, Uint8Array[]>, random?: Random) {
  const last = SAMPLES.findLastIndex((sample) => replaced.has(sample));
  const records = SAMPLES.slice(0, random && last + random.pick([30, 150, 600]))
    .flatMap((sample) => replaced.get(sample) ?? [sample.bytes]);
  const pieceBytes = random?.chance(30) ? PAGE - 8 : undefined;
  const batches = attempt(() => decoded(layOut(WAL, records), freshMirror(), pieceBytes));
  if (batches instanceof WalsieveError) return batches;
  attempt(() => batches.forEach(encoded));
  return printed(batches).find((text) => text instanceof WalsieveError);
}

export function replayed(replaced: Map<Sample, Uint8Array[]>, random: Random) {
  return outcomeOf(replay(replaced, random));
}

/** NOOPs, padding and the compression of images move every record, and must change no row. */
export function replayHarmlessly(random: Random) {
  const noop = () => {
    const main = new Uint8Array(random.below(3 * PAGE));
    return assembled({ xid: 0, info: 0x20, rmid: 0, origin: 0, topXid: 0, blocks: [], main });
  };
  const records = SAMPLES.flatMap((sample, index) => {
    if (index < FIRST || random.chance(98)) return [sample.bytes];
    return random.chance(50) ? [noop(), sample.bytes] : [assembled(sample)];
  });
  const wal = layOut(WAL, records, random.below(256));
  const texts = printed(decoded(wal, freshMirror(), random.pick([undefined, PAGE - 8])));
  assert.deepEqual(texts, RIGHT_TEXTS);
  return HARMLESS;
}

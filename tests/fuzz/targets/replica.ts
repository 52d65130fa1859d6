// WAL at wal_level=replica whose records are damaged, left out or repeated, through to each output.

import assert from "node:assert/strict";
import { WalsieveError } from "../../../src/base/errors.ts";
import { Rmgr } from "../../../src/wal/rmgr.ts";
import { PAGE } from "../../support/wal_format.ts";
import { decoded, freshMirror, printed } from "../corpus.ts";
import type { Prepare } from "../harness.ts";
import { attempt, HARMLESS, outcomeOf } from "../outcome.ts";
import { assembled, layOut, mutatedRecord, pickerByKind, type Sample } from "../records.ts";
import { REPLICA_SAMPLES as SAMPLES, REPLICA_SNAPSHOT, REPLICA_WAL } from "../replica_corpus.ts";

export default (() => {
  const mirror = () => freshMirror(REPLICA_SNAPSHOT);
  const { lsn: snapshotLsn } = mirror();
  const free = SAMPLES.filter(({ lsn }) => lsn > snapshotLsn);
  const pick = pickerByKind(
    free.filter(({ rmid }) => rmid !== Rmgr.btree),
    ({ rmid, info, blocks: [block] }) =>
      `${rmid} ${info} ${!block?.page} ${block?.place.subarray(8, 12)}`,
  );
  const right = printed(decoded(REPLICA_WAL, mirror(), undefined, { oldRows: true }));
  assert.match(
    `${right[0]}`,
    /\t_action\tdelete\tname\tname 2\tn\t2\tbody\t\w{2880}\tadded\tolder\n/,
  );

  return (random) => {
    const isHarmless = random.chance(3);
    const replaced = new Map<Sample, Uint8Array[]>();
    do {
      const [victim, other] = [pick(random), pick(random)];
      const damaged = () => [mutatedRecord(victim, other, random)];
      const edits = [damaged, damaged, damaged, () => [], () => [other.bytes, victim.bytes]];
      replaced.set(victim, isHarmless ? [assembled(victim)] : random.pick(edits)());
    } while (random.chance(50));
    const wal = layOut(REPLICA_WAL, SAMPLES.flatMap((each) => replaced.get(each) ?? [each.bytes]));
    const options = {
      oldRows: isHarmless || random.pick([true, false, undefined]),
      memoryBytes: random.pick([undefined, 6000]),
    };
    const pieceBytes = random.pick([undefined, PAGE - 8]);
    const batches = attempt(() => decoded(wal, mirror(), pieceBytes, options));
    const texts = batches instanceof WalsieveError ? [batches] : printed(batches);
    if (!isHarmless) return outcomeOf(texts.find((text) => text instanceof WalsieveError));
    assert.deepEqual(texts, right);
    return HARMLESS;
  };
}) satisfies Prepare;

// The records between a redo point and a later catalog, from which that catalog is taken back.

import assert from "node:assert/strict";
import type { WalsieveError } from "../../../src/base/errors.ts";
import { Classifier } from "../../../src/classify/classifier.ts";
import { firstCheckpoint } from "../../../src/recover/rewind/redo_point.ts";
import { rewind } from "../../../src/recover/rewind/rewind.ts";
import { LAST_LSN, type Records } from "../../../src/recover/wal_span.ts";
import { decodeMirror, encodeMirror } from "../../../src/seed/snapshot.ts";
import { RecordReader } from "../../../src/wal/record.ts";
import { Rmgr } from "../../../src/wal/rmgr.ts";
import { dataView } from "../../support/wal_format.ts";
import { decoded, freshMirror, printed, WAL } from "../corpus.ts";
import type { Prepare } from "../harness.ts";
import { ACCEPTED, refusal } from "../outcome.ts";
import { batchesOf, layOut, mutatedRecord, pickerByKind, type Sample } from "../records.ts";
import { FREE_SAMPLES, RIGHT_TEXTS, SAMPLES } from "../replay.ts";

function recordsIn(wal: Uint8Array): Records {
  return {
    read(from, to, visit) {
      const record = new RecordReader();
      for (const batch of batchesOf(wal)) {
        for (const index of batch.offsets.keys()) {
          const { lsn } = record.load(batch).read(index);
          if (lsn >= to || (lsn >= from && visit(record))) return Promise.resolve();
        }
      }
      return Promise.resolve();
    },
  };
}

export default (async () => {
  const final = freshMirror();
  const classifier = new Classifier({ mirrors: [final] });
  for (const batch of batchesOf(WAL)) classifier.classify(batch);
  const frames = Array.from(encodeMirror(final), (frame) => frame.slice());

  /** Returns what the rewound catalog makes of the WAL. */
  const rewound = async (replaced: Map<Sample, Uint8Array[]>) => {
    const wal = layOut(WAL, SAMPLES.flatMap((sample) => replaced.get(sample) ?? [sample.bytes]));
    const records = recordsIn(wal);
    let next = 0;
    const later = decodeMirror(() => frames[next++]);
    await records.read(0n, LAST_LSN, ({ lsn, endLsn }) => {
      [later.previousLsn, later.lsn] = [lsn, endLsn];
    });
    const checkpoint = await firstCheckpoint(records, 0n, later.lsn);
    if (!checkpoint) return [];
    return decoded(wal, (await rewind(later, records, checkpoint)).catalog);
  };
  const texts = printed(await rewound(new Map()));
  assert.deepEqual(texts, RIGHT_TEXTS);

  const isOfCatalog = ({ blocks }: Sample) =>
    blocks.every(({ place }) => dataView(place).getUint32(8, true) < 16384);
  const pick = pickerByKind(
    FREE_SAMPLES.filter((sample) => sample.rmid !== Rmgr.btree && isOfCatalog(sample)),
    ({ rmid, info, blocks }) => `${rmid} ${info} ${blocks.some(({ page }) => page)}`,
  );
  return async (random) => {
    const replaced = new Map<Sample, Uint8Array[]>();
    do {
      const victim = pick(random);
      replaced.set(victim, random.chance(10) ? [] : [mutatedRecord(victim, pick(random), random)]);
    } while (random.chance(70));
    try {
      await rewound(replaced);
      return ACCEPTED;
    } catch (error) {
      return (refusal(error) as WalsieveError).code;
    }
  };
}) satisfies Prepare;

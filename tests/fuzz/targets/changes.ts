// Damaged records of any kind, through the classifier with a catalog, the decoder and each output.

import type { Prepare } from "../harness.ts";
import { mutatedRecord, pickerByKind } from "../records.ts";
import { FREE_SAMPLES, replayed, replayHarmlessly } from "../replay.ts";

const BTREE = 11;

export default (() => {
  // Which file a record writes decides what reads it.
  const pick = pickerByKind(
    FREE_SAMPLES,
    ({ rmid, info, blocks: [block] }) =>
      rmid === BTREE ? "index" : `${rmid} ${info} ${block?.place.subarray(8, 12)}`,
  );
  return (random) => {
    if (random.chance(2)) return replayHarmlessly(random);
    const victim = pick(random);
    return replayed(new Map([[victim, [mutatedRecord(victim, pick(random), random)]]]), random);
  };
}) satisfies Prepare;

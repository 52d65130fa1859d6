// Commit, abort and prepare records, and the ids and the order that tie changes to them.

import { Rmgr } from "../../../src/wal/rmgr.ts";
import { words } from "../../support/wal_builder.ts";
import type { Prepare } from "../harness.ts";
import { assembled, mutatedRecord, pickerByKind, type Sample } from "../records.ts";
import { FREE_SAMPLES, replayed } from "../replay.ts";

export default (() => {
  const pickEnd = pickerByKind(
    FREE_SAMPLES.filter(({ rmid }) => rmid === Rmgr.transaction),
    ({ info, main }) => `${info} ${main.subarray(8, 12)}`,
  );
  return (random) => {
    const end = pickEnd(random);
    const at = FREE_SAMPLES.indexOf(end);
    const near = FREE_SAMPLES.slice(Math.max(0, at - 14), at + 8)
      .filter(({ rmid }) => rmid === Rmgr.transaction || rmid === Rmgr.heap);
    const replaced = new Map<Sample, Uint8Array[]>();
    do {
      const [victim, other] = [random.chance(50) ? end : random.pick(near), random.pick(near)];
      const withXidInMain = () => {
        const main = victim.main.slice();
        if (main.length >= 4) main.set(words(other.xid), 4 * random.below(main.length >> 2));
        return assembled({ ...victim, main });
      };
      const others = random.pick([
        () => [mutatedRecord(victim, other, random)],
        () => [mutatedRecord(victim, pickEnd(random), random)],
        () => [assembled({ ...victim, xid: other.xid })],
        () => [withXidInMain()],
        () => [other.bytes, victim.bytes],
        () => [],
      ])();
      replaced.set(victim, others);
    } while (random.chance(50));
    return replayed(replaced, random);
  };
}) satisfies Prepare;

// Damaged prune records, read by the layouts from before and since PostgreSQL 17. Each line that is given
// must come from the record's block data.

import assert from "node:assert/strict";
import { RecordReader } from "../../../src/wal/record.ts";
import { forEachPrunedLine } from "../../../src/wal/records/heap.ts";
import { Heap2Op, OP_MASK, Rmgr } from "../../../src/wal/rmgr.ts";
import { dataView } from "../../support/wal_format.ts";
import type { Prepare } from "../harness.ts";
import { mutated } from "../mutate.ts";
import { attempt, outcomeOf } from "../outcome.ts";
import { assembled, batchesOf, layOut } from "../records.ts";
import { REPLICA_SAMPLES, REPLICA_WAL } from "../replica_corpus.ts";

export default (() => {
  const prunes = REPLICA_SAMPLES.filter(({ rmid, info, blocks: [block] }) => {
    const op = info & OP_MASK;
    return rmid === Rmgr.heap2 && op >= Heap2Op.prune && op <= Heap2Op.lastPrune && !block.page;
  });
  return (random) => {
    const sample = random.pick(prunes);
    const data = mutated(sample.blocks[0].data, random);
    const main = random.chance(50) ? mutated(sample.main, random) : sample.main;
    const bytes = assembled({ ...sample, main, blocks: [{ ...sample.blocks[0], data }] });
    const halves = Array.from(
      { length: data.length >> 1 },
      (_, at) => dataView(data).getUint16(2 * at, true),
    );
    return outcomeOf(attempt(() => {
      const [batch] = batchesOf(layOut(REPLICA_WAL, [bytes, sample.bytes]));
      const cluster = { ...batch.cluster, major: random.pick([16, 18]) };
      let at = 0;
      forEachPrunedLine(new RecordReader().load({ ...batch, cluster }).read(0), (line) => {
        at = halves.indexOf(line, at) + 1;
        assert(at > 0, `Line ${line} is not in the record`);
      });
    }));
  };
}) satisfies Prepare;

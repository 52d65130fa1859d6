// Page images, sound or damaged, and random changes to them, in a pool so small that they spill. A sound
// page must hold what a map holds. Even a damaged one must give back what is put in, and nothing outside it.

import assert from "node:assert/strict";
import { WalsieveError } from "../../../src/base/errors.ts";
import { FilePages } from "../../../src/decode/pages/file_pages.ts";
import { PagePool } from "../../../src/decode/pages/page_pool.ts";
import { SpillFile } from "../../../src/fs/spill_file.ts";
import { readHeapPage } from "../../../src/heap/page.ts";
import { bytesOf, spanOf } from "../../../src/heap/tuple.ts";
import { isHeapPage } from "../../../src/heap/tuple_page.ts";
import { RecordReader } from "../../../src/wal/record.ts";
import { PruneFlag } from "../../../src/wal/records/heap.ts";
import { Heap2Op, Rmgr } from "../../../src/wal/rmgr.ts";
import { noise } from "../../support/compression.ts";
import { words } from "../../support/wal_builder.ts";
import { PAGE } from "../../support/wal_format.ts";
import type { Prepare } from "../harness.ts";
import { ACCEPTED, attempt, HARMLESS } from "../outcome.ts";
import { assembled, batchesOf, layOut, mutatedPage } from "../records.ts";
import { REPLICA_SAMPLES, REPLICA_WAL } from "../replica_corpus.ts";

const BLOCKS = 7;
const MAX_LINES = 291;

type Tuples = Map<number, Uint8Array>;

/** Whether PostgreSQL could have these tuples on one page. */
function fits(tuples: Tuples) {
  const sizes = Array.from(tuples.values(), ({ length }) => length + 18);
  return sizes.reduce((sum, size) => sum + size, 24 + 4 * Math.max(...tuples.keys())) <= PAGE;
}

function tupleAt(file: FilePages, block: number, line: number) {
  const span = file.tupleAt(block, line);
  return span && bytesOf(span);
}

const pruneOf = (() => {
  const main = Uint8Array.of(0, PruneFlag.hasNowUnusedItems);
  const blocks = [{ id: 0, fork: 0, place: words(1663, 5, 20000, 0), data: words(1) }];
  const parts = {
    xid: 0,
    info: Heap2Op.prune,
    rmid: Rmgr.heap2,
    origin: 0,
    topXid: 0,
    blocks,
    main,
  };
  const [batch] = batchesOf(layOut(REPLICA_WAL, [assembled(parts)]));
  const record = new RecordReader().load(batch).read(0);
  // Its data is a count of one, and then the line.
  return (
    line: number,
  ) => (record.view.setUint16(record.blocks[0].dataStart + 2, line, true), record);
})();

export default ((folder) => {
  const images = REPLICA_SAMPLES.flatMap(({ blocks }) => blocks)
    .flatMap(({ fork, page }) => fork === 0 && page && isHeapPage(page) ? [page] : []);
  const pool = new PagePool(new SpillFile(folder, "pages"), 0);
  return (random) => {
    const file = new FilePages({ tablespace: 1663, database: 5, relNumber: 20000 }, pool);
    const isHarmless = random.chance(30);
    const models = Array.from({ length: BLOCKS }, (_, block): Tuples => {
      let image = random.pick(images);
      while (!isHarmless && random.chance(70)) image = mutatedPage(image, random);
      file.restorePage(block, image);
      const tuples = isHarmless ? readHeapPage(image)! : [];
      return new Map(tuples.map(({ line, tuple }) => [line, tuple]));
    });
    const fault = attempt(() => {
      for (let steps = random.pick([5, 50, 500]); steps > 0; steps--) {
        const block = random.below(BLOCKS);
        const model = models[block];
        const line = 1 + random.below(random.pick([10, 60, MAX_LINES]));
        const tuple = noise(random, 5 + random.below(random.pick([30, 300, 3000])));
        if (!isHarmless && random.chance(1)) {
          file.insert(block, random.pick([0, 2041, 2042, 0xffff]), spanOf(tuple));
        } else if (random.chance(60) && fits(new Map(model).set(line, tuple))) {
          file.insert(block, line, spanOf(tuple));
          model.set(line, tuple);
          assert.deepEqual(tupleAt(file, block, line), tuple);
        } else {
          file.prune(block, pruneOf(line));
          model.delete(line);
        }
      }
    });
    for (const [block, model] of models.entries()) {
      for (let line = 0; line <= MAX_LINES + 1; line++) {
        const found = tupleAt(file, block, line);
        if (isHarmless) assert.deepEqual(found, model.get(line));
        else assert(!found || found.length >= 5 && found.length < PAGE);
      }
    }
    file.forget();
    if (fault instanceof WalsieveError) assert(!isHarmless, fault.message);
    return fault?.code ?? (isHarmless ? HARMLESS : ACCEPTED);
  };
}) satisfies Prepare;

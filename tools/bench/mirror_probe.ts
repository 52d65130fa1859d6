// `mirror_probe.ts SNAPSHOT [WAL]` loads a snapshot with shapes, as the commands do. Given WAL too, it
// prints the seconds that classifying it takes, which loading a large snapshot would hide.

import { planRun } from "../../src/archive/plan.ts";
import { RunReader } from "../../src/archive/run_reader.ts";
import { mirrorOf } from "../../src/catalog/catalog.ts";
import { spillCatalogs } from "../../src/catalog/page_store.ts";
import { Classifier } from "../../src/classify/classifier.ts";
import { openCatalog } from "../../src/backup/open_catalog.ts";

const [snapshot, wal] = Deno.args;
spillCatalogs();
const catalog = await openCatalog(snapshot);
if (wal !== undefined) {
  const classifier = new Classifier({ mirrors: [mirrorOf(catalog)], database: catalog.database });
  const reader = new RunReader(await planRun([wal]));
  const start = performance.now();
  for await (const batch of reader.batches()) classifier.classify(batch);
  console.log(String((performance.now() - start) / 1000));
}

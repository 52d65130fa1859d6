// Regenerates the WAL in fixtures/ from real servers: `deno task fixtures`.

import { namesIn } from "../src/fs/files.ts";
import { seedMirror } from "../src/seed/seed.ts";
import { writeSnapshot } from "../src/seed/snapshot.ts";
import { Cluster } from "./postgres/cluster.ts";
import { tearRecord } from "./postgres/faults.ts";
import { ALL_MAJORS, MAJORS } from "./postgres/install.ts";
import { fromRoot } from "./root.ts";

const workload = (name: string): string =>
  Deno.readTextFileSync(fromRoot(`fixtures/workloads/${name}.sql`));

function segmentsOf(cluster: Cluster): string[] {
  return namesIn(cluster.archive).filter((name) => name.length === 24);
}

async function gzip(from: string, to: string): Promise<void> {
  const { readable } = await Deno.open(from);
  await Deno.writeFile(to, readable.pipeThrough(new CompressionStream("gzip")));
}

function emptyFolder(path: string): string {
  const folder = fromRoot(path);
  Deno.mkdirSync(folder, { recursive: true });
  for (const { name } of [...Deno.readDirSync(folder)]) Deno.removeSync(`${folder}/${name}`);
  return folder;
}

for (const major of ALL_MAJORS) {
  await using cluster = await Cluster.create(major, { archive: true });
  await cluster.sql("CHECKPOINT");
  await cluster.switchWal();
  const earlier = segmentsOf(cluster);
  await cluster.sql(workload("sample"));
  await tearRecord(cluster, "CANARY_IN_THE_MINE");
  await cluster.sql("CREATE TABLE after_crash AS SELECT 'CANARY_IN' || '_THE_MINE' AS note");
  await cluster.switchWal();
  const folder = emptyFolder(`fixtures/wal/${major}`);
  for (const name of segmentsOf(cluster).slice(earlier.length)) {
    await gzip(`${cluster.archive}/${name}`, `${folder}/${name}.gz`);
  }
}

{
  await using cluster = await Cluster.create(MAJORS.at(-1)!, { archive: true });
  await cluster.sql("CREATE DATABASE shop");
  const oid = Number(await cluster.sql("SELECT oid FROM pg_database WHERE datname = 'shop'"));
  const { mirror } = await seedMirror(cluster.conninfo("shop"), { narrow: () => oid });
  // The checkpoint marks where transactions start, so that the one segment stands alone.
  await cluster.sql(`CHECKPOINT;\n${workload("demo")}`, "shop");
  await cluster.switchWal();
  const folder = emptyFolder("fixtures/demo");
  await writeSnapshot(`${folder}/shop.snapshot`, mirror);
  await gzip(`${cluster.archive}/${segmentsOf(cluster).at(-1)}`, `${folder}/shop.wal.gz`);
}

// Regenerates the fuzzer's corpora in fixtures/fuzz: `deno run -A tools/fuzz_fixture.ts [logical|replica]`.

import { gzipSync } from "node:zlib";
import type { Mirror } from "../src/catalog/mirror.ts";
import { framed } from "../src/fs/frame_file.ts";
import { seedMirror } from "../src/seed/seed.ts";
import { encodeMirror, SNAPSHOT_FORMAT } from "../src/seed/snapshot.ts";
import { concat } from "../src/base/bytes.ts";
import { segmentName } from "../src/wal/segment_name.ts";
import { Cluster } from "./postgres/cluster.ts";
import { condaInstall } from "./postgres/install.ts";
import { fromRoot } from "./root.ts";

const TYPE_TABLES = "ints floats numerics strings times docs ids shapes nested contrib".split(" ");
const SET_UP = `
  CREATE EXTENSION vector;
  CREATE TABLE measured AS SELECT g AS a, g % 2 AS b, g % 3 AS c FROM generate_series(1, 6) g;
  CREATE STATISTICS correlations ON a, b, c FROM measured;
  ANALYZE measured;`;
const REPLICA_SET_UP = `
  CREATE FUNCTION big(k int) RETURNS text LANGUAGE sql
    AS $$ SELECT string_agg(md5(g || '/' || k), '') FROM generate_series(1, k) g $$;
  CREATE TABLE keyed (name text PRIMARY KEY, n int, body text);
  INSERT INTO keyed SELECT 'name ' || g, g, CASE g WHEN 1 THEN big(100) WHEN 2 THEN big(70)
    WHEN 3 THEN repeat('packed', 500) ELSE big(4) END FROM generate_series(1, 60) g;
  CREATE TABLE keyless AS SELECT * FROM keyed WHERE n < 9;
  ALTER TABLE keyless ADD added text DEFAULT 'older';
  CREATE TABLE long_key (name text PRIMARY KEY);
  INSERT INTO long_key VALUES (big(75));`;

const workload = (name: string): string =>
  Deno.readTextFileSync(fromRoot(`fixtures/workloads/${name}.sql`));

function save(name: string, bytes: Uint8Array | string): void {
  Deno.mkdirSync(fromRoot("fixtures/fuzz"), { recursive: true });
  Deno.writeFileSync(fromRoot(`fixtures/fuzz/${name}.gz`), gzipSync(bytes, { level: 9 }));
}

async function seed(cluster: Cluster): Promise<Mirror> {
  const oid = Number(await cluster.sql("SELECT oid FROM pg_database WHERE datname = 'postgres'"));
  await cluster.switchWal();
  return (await seedMirror(cluster.conninfo(), { narrow: () => oid })).mirror;
}

/** Saves a mirror, and the archived segment that it ends in. */
function saveCorpus(prefix: string, { archive }: Cluster, mirror: Mirror): void {
  const name = segmentName(1, mirror.lsn, mirror.cluster.segmentBytes);
  save(`${prefix}wal`, Deno.readFileSync(`${archive}/${name}`));
  save(`${prefix}snapshot`, concat([...framed(SNAPSHOT_FORMAT, encodeMirror(mirror))]));
}

async function recordAtLogical(): Promise<void> {
  const bin = await condaInstall("pgvector", ["postgresql=18", "pgvector"]);
  const settings = { wal_compression: "pglz", lc_monetary: "C" };
  await using cluster = await Cluster.create(18, { bin, archive: true, settings });
  await cluster.sql(workload("types") + SET_UP);
  const mirror = await seed(cluster);
  const again = TYPE_TABLES.map((table) => `INSERT INTO ${table} TABLE ${table};`).join("\n");
  await cluster.sql(`CHECKPOINT;\n${again}\n${workload("fuzz")}`);
  await cluster.switchWal();

  // Each column's values as the server prints them, by `table.column`.
  const texts = await cluster.sql(`
  SELECT format('SELECT json_build_array(%L, json_agg(DISTINCT format(%L, %3$I))) FROM %4$I
      WHERE num_nulls(%3$I) = 0', relname || '.' || attname, '%s', attname, relname)
  FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
  WHERE attnum > 0 AND relname = ANY ('{${TYPE_TABLES},child,rare,statistics,objects}')
    AND relnamespace = 'public'::regnamespace \\gexec`);
  saveCorpus("", cluster, mirror);
  save("texts.jsonl", texts);
}

async function recordAtReplica(): Promise<void> {
  const settings = { wal_level: "replica", wal_compression: "pglz" };
  await using cluster = await Cluster.create(18, { archive: true, settings });
  await cluster.sql(REPLICA_SET_UP);
  const mirror = await seed(cluster);
  await cluster.sql(`CHECKPOINT;\n${workload("fuzz_replica")}`);
  await cluster.switchWal();
  saveCorpus("replica_", cluster, mirror);
}

if (Deno.args[0] !== "replica") await recordAtLogical();
if (Deno.args[0] !== "logical") await recordAtReplica();

// Regenerates the fuzzer's corpus in fixtures/fuzz: `deno run -A tools/fuzz_fixture.ts`.

import { gzipSync } from "node:zlib";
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

const workload = (name: string): string =>
  Deno.readTextFileSync(fromRoot(`fixtures/workloads/${name}.sql`));

function save(name: string, bytes: Uint8Array | string): void {
  Deno.mkdirSync(fromRoot("fixtures/fuzz"), { recursive: true });
  Deno.writeFileSync(fromRoot(`fixtures/fuzz/${name}.gz`), gzipSync(bytes, { level: 9 }));
}

const bin = await condaInstall("pgvector", ["postgresql=18", "pgvector"]);
const settings = { wal_compression: "pglz", lc_monetary: "C" };
await using cluster = await Cluster.create(18, { bin, archive: true, settings });
await cluster.sql(workload("types") + SET_UP);
const oid = Number(await cluster.sql("SELECT oid FROM pg_database WHERE datname = 'postgres'"));
await cluster.switchWal();
const { mirror } = await seedMirror(cluster.conninfo(), { narrow: () => oid });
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
const name = segmentName(1, mirror.lsn, mirror.cluster.segmentBytes);
save("wal", Deno.readFileSync(`${cluster.archive}/${name}`));
save("snapshot", concat([...framed(SNAPSHOT_FORMAT, encodeMirror(mirror))]));
save("texts.jsonl", texts);

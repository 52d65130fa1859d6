import { Cluster } from "../../tools/postgres/cluster.ts";
import { condaInstall } from "../../tools/postgres/install.ts";
import { finiteFloat4, randomTable } from "./random_values.ts";
import { assertPrintsLikeServer, assertSurvivesDamage, storedValues } from "./stored_values.ts";

Deno.test("pgvector's types print as its output functions do", async () => {
  const bin = await condaInstall("pgvector", ["postgresql=18", "pgvector"]);
  await using cluster = await Cluster.create(18, { bin });
  const elements = (length: number) => Array.from({ length }, finiteFloat4);
  const finiteHalves = [...new Float16Array(new Uint16Array(65536).map((_, bits) => bits).buffer)]
    .filter(Number.isFinite).map((half) => Object.is(half, -0) ? "-0" : half);

  const values = await storedValues(
    cluster,
    `CREATE EXTENSION vector;
    ${randomTable("vector", 200, () => `[${elements(50)}]`)}
    ${randomTable("halfvec", finiteHalves.length / 64, () => `[${finiteHalves.splice(0, 64)}]`)}
    CREATE TABLE derived AS SELECT v::sparsevec AS a, ARRAY[v, NULL] AS b FROM random_vector;
    CREATE TABLE edges (a vector, b sparsevec);
    INSERT INTO edges VALUES ('[${
      elements(16000)
    }]', '{}/1'), ('[-0]', '{1000000000:1}/1000000000')`,
  );
  assertPrintsLikeServer(values);
  assertSurvivesDamage(values, 200);
});

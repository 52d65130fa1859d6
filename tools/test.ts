// `deno task test`: installs the PostgreSQL majors and the ClickHouse engine, then runs every test.
// It takes paths, and then flags for `deno test`. WALSIEVE_MAJORS=17,18 picks majors.
// `deno task test:all` sets WALSIEVE_ALL, which runs on every major what is otherwise spread over them.

import { ensureChdb } from "./clickhouse/install.ts";
import { Cluster } from "./postgres/cluster.ts";
import { ensurePostgres, MAJORS } from "./postgres/install.ts";
import { run } from "./process.ts";
import { runTestFiles } from "./test_files.ts";

const isCi = Boolean(Deno.env.get("CI"));
const wanted = isCi ? MAJORS : Deno.env.get("WALSIEVE_MAJORS")?.split(",").map(Number) ?? MAJORS;
const versions = new Map<number, string>();
for (const major of wanted) {
  try {
    const { stdout } = await run(`${await ensurePostgres(major)}/postgres`, ["--version"]);
    versions.set(major, /\d+\.\d+/.exec(stdout)?.[0] ?? String(major));
  } catch (error) {
    console.error((error as Error).message);
  }
}
const missing = wanted.filter((major) => !versions.has(major));
if (versions.size === 0 || (isCi && missing.length > 0)) Deno.exit(1);

await ensureChdb();

const templates = await Cluster.makeTemplates([...versions.keys()]);
const flagsAt = [...Deno.args, "-"].findIndex((arg) => arg.startsWith("-"));
const paths = flagsAt > 0 ? Deno.args.slice(0, flagsAt) : ["tests"];
const hasPassed = await runTestFiles(paths, Deno.args.slice(flagsAt), {
  WALSIEVE_MAJORS: [...versions.keys()].join(","),
  WALSIEVE_TEMPLATES: templates,
  // Deno may fetch a package's metadata again at any start, and would say so among the product's logs.
  DENO_LOG: "warn",
}).finally(() => Deno.remove(templates, { recursive: true }));
console.log(`Tested against PostgreSQL ${[...versions.values()].join(", ")}`);
if (missing.length > 0) {
  console.log(`NOT tested against PostgreSQL ${missing.join(", ")}: see above`);
}
Deno.exit(hasPassed ? 0 : 1);

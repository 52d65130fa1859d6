// `deno task test`: installs the PostgreSQL majors and the ClickHouse engine, then runs every test.
// Arguments go to `deno test`. WALSIEVE_MAJORS=17,18 picks majors. `deno task test:all` sets
// WALSIEVE_ALL, which runs each test of shadow TOAST on every major and with both readers.

import { ensureChdb } from "./clickhouse/install.ts";
import { ensurePostgres, MAJORS } from "./postgres/install.ts";
import { run } from "./process.ts";
import { fromRoot } from "./root.ts";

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

const { code } = await new Deno.Command(Deno.execPath(), {
  args: ["test", "-A", "--no-check", "--parallel", ...Deno.args.length > 0 ? Deno.args : ["tests"]],
  cwd: fromRoot("."),
  env: {
    WALSIEVE_MAJORS: [...versions.keys()].join(","),
    // Many tests spend their time waiting for a server.
    DENO_JOBS: Deno.env.get("DENO_JOBS") ?? `${navigator.hardwareConcurrency + 2}`,
  },
}).spawn().status;
console.log(`Tested against PostgreSQL ${[...versions.values()].join(", ")}`);
if (missing.length > 0) {
  console.log(`NOT tested against PostgreSQL ${missing.join(", ")}: see above`);
}
Deno.exit(code);

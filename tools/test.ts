// `deno task test`: takes paths, and then flags for `deno test`. See docs/internals/testing.md.
// It installs nothing itself: each test installs a program when it first needs it.

import { MAJORS, usableMajors } from "./postgres/install.ts";
import { canUnpackServer, SERVER_ONLY_MAJOR } from "./postgres/server_only.ts";
import { ROTATION, RUNS_ALL } from "./rotation.ts";
import { makeScratch } from "./scratch.ts";
import { OWN_TESTS, serverOnlyShare } from "./server_only_tests.ts";
import { runTestFiles, testFilesIn } from "./test_files.ts";

const majors = Deno.env.get("CI") ? MAJORS : usableMajors();
const flagsAt = [...Deno.args, "-"].findIndex((arg) => arg.startsWith("-"));
const paths = flagsAt > 0 ? Deno.args.slice(0, flagsAt) : ["tests"];
const hasServerOnly = Boolean(
  Deno.env.get("CI") || Deno.env.get(`WALSIEVE_PG_BIN_${SERVER_ONLY_MAJOR}`) || canUnpackServer(),
);
const files = paths.flatMap(testFilesIn).sort()
  .filter((file) => hasServerOnly || !file.startsWith(OWN_TESTS));
const repeated = hasServerOnly && !Deno.env.get("WALSIEVE_MAJORS") ? serverOnlyShare() : [];
const jobs = [
  ...files.map((file) => ({ file })),
  ...files.filter((file) => repeated.includes(file))
    .map((file) => ({ file, major: SERVER_ONLY_MAJOR })),
];
const replay = `WALSIEVE_ROTATION=${ROTATION} WALSIEVE_MAJORS=${majors}`;
console.log(`Testing with ${replay}`);

const scratch = makeScratch({ needsDisk: RUNS_ALL });
// Servers stop by themselves once their folders are gone, and may write to them until then.
const removeScratch = () => new Deno.Command("rm", { args: ["-rf", scratch] }).outputSync();
for (const signal of ["SIGINT", "SIGTERM"] as const) {
  Deno.addSignalListener(signal, () => {
    removeScratch();
    Deno.exit(1);
  });
}

const hasPassed = await runTestFiles(jobs, Deno.args.slice(flagsAt), {
  WALSIEVE_MAJORS: majors.join(),
  WALSIEVE_ROTATION: ROTATION,
  WALSIEVE_SCRATCH: scratch,
  // Deno may fetch a package's metadata again at any start, and would say so among the product's logs.
  DENO_LOG: "warn",
}).finally(removeScratch);
console.log(`To repeat this run's choices, set ${replay}`);
const missing = MAJORS.filter((major) => !majors.includes(major));
if (!hasServerOnly) missing.push(SERVER_ONLY_MAJOR);
if (missing.length > 0) console.log(`NOT tested against PostgreSQL ${missing.join(", ")}`);
Deno.exit(hasPassed ? 0 : 1);

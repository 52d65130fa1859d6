// Runs each test file in a process of its own. Tests start thousands of programs, and every start
// copies its parent's page tables, which are large if one process has all the tests.

import { isInstalling } from "./postgres/install.ts";
import { run } from "./process.ts";
import { fromRoot } from "./root.ts";
import { RUNS_ALL } from "./rotation.ts";

/** These go first, so that no long file is left to run alone at the end. */
const SLOW = /\/(run|toast|clickhouse|catalog|load)\//;

/** A file that hangs fails by name, and does not hold up the whole run. */
const MAX_FILE_MINUTES = RUNS_ALL || Deno.env.get("WALSIEVE_FUZZ_ROUNDS") ? 600 : 15;

export function testFilesIn(path: string): string[] {
  if (!Deno.statSync(fromRoot(path)).isDirectory) return [path];
  return Array.from(Deno.readDirSync(fromRoot(path)))
    .filter(({ name, isDirectory }) => isDirectory || name.endsWith("_test.ts"))
    .flatMap(({ name }) => testFilesIn(`${path.replace(/\/$/, "")}/${name}`));
}

/** Aborts once a file has had its time. The clock stands still while any file installs a program. */
function fileDeadline(): { signal: AbortSignal } & Disposable {
  const controller = new AbortController();
  let secondsLeft = MAX_FILE_MINUTES * 60;
  const timer = setInterval(() => {
    if (!isInstalling() && --secondsLeft === 0) controller.abort();
  }, 1000);
  return { signal: controller.signal, [Symbol.dispose]: () => clearInterval(timer) };
}

/** A run of one test file. */
export interface TestJob {
  readonly file: string;
  /** The major to run it on, in place of the usual ones. */
  readonly major?: number;
}

/** Prints each file's output as it ends, but that of failures last. Returns whether all passed. */
export async function runTestFiles(
  all: readonly TestJob[],
  flags: readonly string[],
  env: Record<string, string>,
): Promise<boolean> {
  const queue = all.toSorted((a, b) => Number(SLOW.test(b.file)) - Number(SLOW.test(a.file)));
  const failures = new Map<string, string>();
  let passed = 0;
  const work = async (): Promise<void> => {
    for (let job = queue.shift(); job; job = queue.shift()) {
      const { file, major } = job;
      const args = ["test", "-A", "--no-check", ...flags, file];
      using deadline = fileDeadline();
      const { signal } = deadline;
      const own: Record<string, string> = major ? { WALSIEVE_MAJORS: `${major}` } : {};
      const options = { cwd: fromRoot("."), env: { ...env, ...own }, check: false, signal };
      const result = await run(Deno.execPath(), args, options);
      const ending = signal.aborted ? `\nStopped after ${MAX_FILE_MINUTES} minutes` : "";
      const output = `${result.stdout}${result.stderr}${ending}`.trimEnd();
      passed += Number(/ (\d+) passed/.exec(result.stdout)?.[1] ?? 0);
      if (result.code === 0) console.log(output);
      else failures.set(major ? `${file}, with WALSIEVE_MAJORS=${major}` : file, output);
    }
  };
  // Many tests spend their time waiting for a server.
  const jobs = Number(Deno.env.get("DENO_JOBS")) || navigator.hardwareConcurrency + 2;
  await Promise.all(Array.from({ length: jobs }, work));
  for (const output of failures.values()) console.log(output);
  console.log(`\n${passed} tests passed in ${new Set(all.map(({ file }) => file)).size} files`);
  for (const file of failures.keys()) console.log(`FAILED: ${file}`);
  return failures.size === 0;
}

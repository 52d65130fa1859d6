// Runs a target's rounds in a child process, so that a hang or an exhausted heap is a failure with
// a round's number like any other. A round depends only on the seed and its number.

import assert from "node:assert/strict";
import { fileURLToPath } from "node:url";
import { Scratch } from "../support/fixtures.ts";
import { type Random, SEED } from "../support/random.ts";

/** Tries one case and names its outcome. Whatever it throws is a fault. */
export type Round = (random: Random) => string | Promise<string>;

/** The default export of a target. It gets an empty folder, and checks its undamaged input. */
export type Prepare = (folder: string) => Round | Promise<Round>;

export interface Report {
  readonly outcomes: Record<string, number>;
  /** The first of each kind. */
  readonly faults: { round: number; error: string }[];
}

export interface Plan {
  readonly first: number;
  readonly rounds: number;
  /** How long one round may take. */
  readonly deadlineSeconds?: number;
}

const HEAP_MEGABYTES = 512;

export async function runRounds(target: URL, plan: Plan): Promise<Report> {
  const { first, rounds, deadlineSeconds = 120 } = plan;
  using scratch = new Scratch();
  const progress = scratch.path();
  Deno.writeTextFileSync(progress, "");
  const child = new Deno.Command(Deno.execPath(), {
    args: [
      ...["run", "-A", "--no-check", `--v8-flags=--max-old-space-size=${HEAP_MEGABYTES}`],
      fileURLToPath(new URL("child.ts", import.meta.url)),
      ...[target.href, `${first}`, `${rounds}`, progress, scratch.folder()],
    ],
    stdout: "piped",
    stderr: "piped",
  }).spawn();
  let [seen, idleSeconds] = ["", 0];
  const watchdog = setInterval(() => {
    const round = Deno.readTextFileSync(progress);
    [seen, idleSeconds] = [round, round === seen ? idleSeconds + 1 : 0];
    // Loading modules on a busy machine may outlast a short deadline.
    if (idleSeconds === (round === "" ? 300 : deadlineSeconds)) child.kill("SIGKILL");
  }, 1000);
  const { success, stdout, stderr } = await child.output().finally(() => clearInterval(watchdog));
  if (success) return JSON.parse(new TextDecoder().decode(stdout));
  const error = idleSeconds >= deadlineSeconds ? "It hangs" : new TextDecoder().decode(stderr);
  return { outcomes: {}, faults: [{ round: Number(Deno.readTextFileSync(progress)), error }] };
}

/** `outcomes` must all occur, which shows that the cases get past the first checks. */
export function fuzz(name: string, usualRounds: number, outcomes: readonly string[]) {
  Deno.test(`fuzzing ${name}.ts`, async () => {
    const first = Number(Deno.env.get("WALSIEVE_FUZZ_FIRST") ?? 0);
    const rounds = Number(Deno.env.get("WALSIEVE_FUZZ_ROUNDS") ?? usualRounds);
    const target = new URL(`targets/${name}.ts`, import.meta.url);
    const report = await runRounds(target, { first, rounds });
    if (rounds !== usualRounds) console.log(report.outcomes);
    const faults = report.faults.map(({ round, error }) =>
      `${error}\nReplay: WALSIEVE_SEED=${SEED} WALSIEVE_FUZZ_FIRST=${round} WALSIEVE_FUZZ_ROUNDS=1 ` +
      `deno test -A --no-check tests/fuzz --filter "fuzzing ${name}.ts"`
    );
    assert(faults.length === 0, faults.join("\n\n"));
    if (rounds >= usualRounds) assert.deepEqual(outcomes.filter((o) => !report.outcomes[o]), []);
  });
}

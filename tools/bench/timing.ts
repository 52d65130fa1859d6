// Times whole processes in turn. A shared machine's speed drifts from second to second, so each
// round runs every case once, and a case is compared with the first case of the same round.

import { formatBytes, formatTable } from "../../src/base/wording.ts";
import { condaInstall } from "../postgres/install.ts";
import { onPath } from "../process.ts";

export interface Case {
  readonly name: string;
  /** The program and its arguments. Its standard output goes to /dev/null. */
  readonly command: readonly string[];
  /** Runs before each round, untimed. */
  readonly prepare?: () => unknown;
  /** The program times a part of its own work, and prints the seconds as its only output. */
  readonly timesItself?: boolean;
}

interface Sample {
  readonly seconds: number;
  /** User and system time, on all threads. */
  readonly cpuSeconds: number;
  readonly peakBytes: number;
}

/**
 * Prints a table of each case's median time and CPU time, the median of its per-round ratios to the
 * first case, and its highest peak of resident memory. An untimed round first warms the caches.
 * Returns the ratios of the cases after the first.
 */
export async function compare(
  title: string,
  rounds: number,
  cases: readonly Case[],
): Promise<number[]> {
  const time = await findTime();
  const samples = cases.map((): Sample[] => []);
  for (let round = 0; round <= rounds; round++) {
    for (const [index, each] of cases.entries()) {
      const sample = await measure(time, each);
      if (round > 0) samples[index].push(sample);
    }
  }
  const ratios = samples.map((own) =>
    median(own.map(({ seconds }, round) => seconds / samples[0][round].seconds))
  );
  const rows = samples.map((own, index) => [
    median(own.map(({ seconds }) => seconds)).toFixed(3),
    median(own.map(({ cpuSeconds }) => cpuSeconds)).toFixed(2),
    ratios[index].toFixed(2),
    formatBytes(Math.max(...own.map(({ peakBytes }) => peakBytes))),
    cases[index].name,
  ]);
  console.log(`${title}\n${formatTable([["Seconds", "CPU", "Ratio", "Peak", "Case"], ...rows])}`);
  return ratios.slice(1);
}

/** Runs a command once, and returns the highest peak of resident memory among its processes. */
export async function peakBytesOf(command: readonly string[]): Promise<number> {
  return (await measure(await findTime(), { name: command[0], command })).peakBytes;
}

/** Deno cannot ask for a child's resource usage, so GNU time does. */
async function findTime(): Promise<string> {
  return onPath("time") ? "time" : `${await condaInstall("time", ["time"])}/time`;
}

async function measure(time: string, { command, prepare, timesItself }: Case): Promise<Sample> {
  await prepare?.();
  const start = performance.now();
  const output = await new Deno.Command(time, {
    args: ["--format", "\n%U %S %M", ...command],
    stdin: "null",
    stdout: timesItself ? "piped" : "null",
  }).output();
  const elapsed = (performance.now() - start) / 1000;
  const messages = new TextDecoder().decode(output.stderr).trimEnd();
  if (!output.success) throw new Error(`${command.join(" ")} failed:\n${messages}`);
  const [user, system, kilobytes] = messages.split("\n").at(-1)!.split(" ").map(Number);
  return {
    seconds: timesItself ? Number(new TextDecoder().decode(output.stdout)) : elapsed,
    cpuSeconds: user + system,
    peakBytes: kilobytes * 1024,
  };
}

export function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[sorted.length - 1 >> 1] + sorted[sorted.length >> 1]) / 2;
}

// The two forms in which walsieve is measured: from source, and as the executable.

import { run } from "../process.ts";
import { fromRoot } from "../root.ts";
import { V8_FLAGS } from "../v8_flags.ts";
import type { Headline } from "./chart.ts";
import type { Case } from "./timing.ts";

/** What every group of cases is given. */
export interface Bench extends AsyncDisposable {
  readonly rounds: number;
  /** A folder for output, removed at the end. */
  readonly scratch: string;
  /** The command that runs walsieve from source, and the one that runs the executable. */
  readonly source: readonly string[];
  readonly executable: readonly string[];
  /** The figures for the chart, which the groups add. */
  readonly headlines: Headline[];
  /** Two cases that run walsieve with these arguments, one in each form. */
  inBothForms(name: string, args: readonly string[], options?: Partial<Case>): Case[];
}

/** The command that runs one of the project's scripts. */
export function script(path: string): string[] {
  const config = fromRoot("deno.json");
  return [Deno.execPath(), "run", "-A", V8_FLAGS, "--config", config, fromRoot(path)];
}

/** Compiles the executable from the sources as they are now, unless WALSIEVE_EXECUTABLE names one. */
export async function openBench(rounds: number): Promise<Bench> {
  const scratch = await Deno.makeTempDir({ prefix: "walsieve-bench-" });
  const given = Deno.env.get("WALSIEVE_EXECUTABLE");
  const source = script("cli/main.ts");
  const executable = [given ?? `${scratch}/walsieve`];
  if (!given) {
    const [deno, ...args] = script("tools/compile.ts");
    console.error((await run(deno, [...args, "--out", ...executable])).stderr.trim());
  }
  return {
    rounds,
    scratch,
    source,
    executable,
    headlines: [],
    inBothForms: (name, args, options) => [
      { ...options, name: `${name}, from source`, command: [...source, ...args] },
      { ...options, name: `${name}, executable`, command: [...executable, ...args] },
    ],
    [Symbol.asyncDispose]: () => Deno.remove(scratch, { recursive: true }),
  };
}

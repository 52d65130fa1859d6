// `filter` on a compressed archive, beside the format's own program doing nothing but decompress it.

import { existsSync } from "node:fs";
import { dirname } from "node:path";
import { ensureProgram, type Program } from "../ensure_program.ts";
import { run } from "../process.ts";
import type { Bench } from "./subjects.ts";
import { compare } from "./timing.ts";
import { benchWorkload, segmentsIn, type Workload } from "./workloads.ts";

const ROUNDS = 3;

/** By suffix. The default levels of xz and brotli are too slow for an archive_command. */
const COMPRESSORS: Readonly<Record<string, readonly [Program, ...string[]]>> = {
  gz: ["gzip"],
  zst: ["zstd"],
  lz4: ["lz4"],
  br: ["brotli", "-q", "5"],
  xz: ["xz", "-1"],
  lzma: ["xz", "-1", "--format=lzma"],
};

/** These formats are quick enough for any number of rounds. */
const QUICK = ["zst", "lz4"];

/** Every format on bench.sql. */
export async function benchCompressed(bench: Bench): Promise<void> {
  for (const suffix of Object.keys(COMPRESSORS)) {
    const rounds = QUICK.includes(suffix) ? bench.rounds : Math.min(bench.rounds, ROUNDS);
    await compareOn(await benchWorkload(), suffix, rounds, bench);
  }
}

async function compareOn(
  { wal, label }: Workload,
  suffix: string,
  rounds: number,
  bench: Bench,
): Promise<void> {
  const [name] = COMPRESSORS[suffix];
  const program = await ensureProgram(name);
  const folder = await compressedCopy(wal, suffix);
  const files = segmentsIn(folder).map((file) => `${folder}/${file}`);
  await compare(`${label}, as .${suffix}`, rounds, [
    { name: `${name} -dc`, command: [...decompressor(name, program), ...files] },
    ...bench.inBothForms("filter", ["filter", folder]),
  ]);
}

/** A command that writes all the files that follow it to standard output. */
function decompressor(name: Program, program: string): string[] {
  // Before version 1.1, brotli takes only one file with -c.
  if (name === "brotli") return ["sh", "-ec", 'for file; do "$0" -dc "$file"; done', program];
  return [program, name === "lz4" ? "-mdc" : "-dc"];
}

/** The folder that has a workload's segments in a format. It is built on first use. */
export async function compressedCopy(wal: string, suffix: string): Promise<string> {
  const folder = `${dirname(wal)}/wal-${suffix}`;
  if (existsSync(folder)) return folder;
  const [tool, ...options] = COMPRESSORS[suffix];
  const program = await ensureProgram(tool);
  console.error(`Building ${folder}`);
  const unfinished = `${folder}.unfinished`;
  await Deno.mkdir(unfinished, { recursive: true });
  for (const name of segmentsIn(wal)) {
    const { bytes } = await run(program, [...options, "-c", `${wal}/${name}`]);
    await Deno.writeFile(`${unfinished}/${name}.${suffix}`, bytes);
  }
  await Deno.rename(unfinished, folder);
  return folder;
}

// Runs the filter in this process, which is much quicker than starting the command.

import assert from "node:assert/strict";
import { FilterStream, WalsieveError } from "../../mod.ts";
import type { FilterOptions } from "../../src/sieve/filter_stream.ts";
import { filter, type FilterJob } from "../../src/commands/filter.ts";
import { filterWithState } from "../../src/commands/filter_state.ts";
import { concat } from "../../src/base/bytes.ts";
import { assertSameBytes, readFolder, type Scratch } from "./fixtures.ts";
import type { WalBuilder } from "./wal_builder.ts";
import { extentsOf, waldump } from "./waldump.ts";

/** A stream of bytes that is cut at these offsets. */
export function chunked(bytes: Uint8Array, cuts: readonly number[] = []) {
  const ends = [...cuts.toSorted((a, b) => a - b), bytes.length];
  return ReadableStream.from(ends.map((end, at) => bytes.subarray(ends[at - 1] ?? 0, end)));
}

/** Pipes WAL through a `FilterStream`. Warnings are given by their codes. */
export async function sieve(wal: Uint8Array, cuts?: number[], options: FilterOptions = {}) {
  const warnings: string[] = [];
  const stream = new FilterStream({ ...options, onWarning: ({ code }) => warnings.push(code) });
  return {
    output: concat(await Array.fromAsync(chunked(wal, cuts).pipeThrough(stream))),
    warnings,
  };
}

/** Has pg_waldump confirm crafted WAL, then checks that it is filtered as the builder expects. */
export async function assertSieves(builder: WalBuilder, label?: string, cuts?: number[]) {
  const { wal } = builder;
  assert.deepEqual(extentsOf(await waldump(wal)), extentsOf(builder.records), label);
  const { output, warnings } = await sieve(wal, cuts);
  assertSameBytes(output, builder.expected, label);
  assert.deepEqual(warnings, [], label);
  return output;
}

export type JobOptions = Partial<FilterJob> & { stateDir?: string };

/** `walsieve filter`. Without `outDir`, `output` is what would go to standard output. */
export async function runFilter(inputs: string[], { stateDir, ...options }: JobOptions = {}) {
  const warnings: string[] = [];
  const parts: Uint8Array[] = [];
  const job: FilterJob = {
    inputs,
    manifest: true,
    siblings: true,
    write: (bytes) => void parts.push(bytes.slice()),
    onWarning: ({ code }) => warnings.push(code),
    ...options,
  };
  const result = stateDir === undefined
    ? await filter(job)
    : await filterWithState({ ...job, outDir: job.outDir!, stateDir });
  return { ...result, warnings, output: concat(parts) };
}

/** The files that one call puts in a new `--out-dir`. */
export async function filteredFiles(scratch: Scratch, inputs: string[], options: JobOptions = {}) {
  const outDir = scratch.path();
  await runFilter(inputs, { ...options, outDir });
  return readFolder(outDir);
}

/** Awaits a failure with this code and a remedy. */
export async function faultOf(work: Promise<unknown>, code: string) {
  const error = await work.then(() => assert.fail(`Expected ${code}`), (error) => error);
  if (!(error instanceof WalsieveError)) throw error;
  assert.equal(error.code, code, `Expected ${code}, found ${error.code}: ${error.message}`);
  assert(error.remedy.length > 0);
  return error;
}

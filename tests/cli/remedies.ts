// Causes an error of a command, and runs the command that its remedy asks for.

import assert from "node:assert/strict";
import type { RunOptions } from "../../tools/process.ts";
import { walsieve } from "../support/cli.ts";

/** Asserts the code and the remedy, and returns what the remedy's pattern captures. */
export async function fails(args: string[], code: string, remedy: RegExp, options?: RunOptions) {
  const { code: status, stderr } = await walsieve(args, options);
  assert.match(stderr, new RegExp(`error ${code}:`));
  assert.equal(status, 1, stderr);
  const printed = /remedy: (.*)/.exec(stderr)![1];
  assert.match(printed, remedy);
  return remedy.exec(printed)!.slice(1);
}

/** Asserts that a run ends well, and returns its output. */
export async function outputOf(args: string[], options?: RunOptions) {
  return (await walsieve(args, { ...options, check: true })).stdout;
}

// Runs a command as a Node program would: `node node_parent.mjs inherit|pipe COMMAND...`.
//
// With `inherit`, the command shares this process's streams, which Node makes non-blocking as soon as
// it uses them. With `pipe`, the command gets sockets, and this process passes their bytes on.

// deno-lint-ignore-file no-process-global -- Importing it would open the streams before the spawn.
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";

const O_NONBLOCK = 0o4000;

const [stdio, program, ...args] = process.argv.slice(2);
const child = spawn(program, args, { stdio });
for (const { fd } of [process.stdin, process.stdout, process.stderr]) {
  const [, flags] = /flags:\s+(\d+)/.exec(readFileSync(`/proc/self/fdinfo/${fd}`, "utf8"));
  if (!(parseInt(flags, 8) & O_NONBLOCK)) throw new Error(`Descriptor ${fd} is still blocking`);
}
if (stdio === "pipe") {
  process.stdin.pipe(child.stdin);
  child.stdout.pipe(process.stdout);
  child.stderr.pipe(process.stderr);
}
child.on("close", (code) => process.exitCode = code);

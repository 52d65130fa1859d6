// Parents and consumers for the tests of standard output.

import assert from "node:assert/strict";
import { pause, within } from "../../src/base/waiting.ts";
import { concat } from "../../src/base/bytes.ts";
import { ensureProgram } from "../../tools/ensure_program.ts";
import { fromRoot } from "../../tools/root.ts";
import { idsIn, type Running } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";

export const insert = (first: number, last = first, body = "'x'") =>
  `INSERT INTO public.t SELECT g, ${body} FROM generate_series(${first}, ${last}) g;`;

/** What to put before a command, to give it non-blocking pipes or sockets. */
export async function nodeParent(kind: "pipe" | "socket") {
  const parent = [await ensureProgram("node"), fromRoot("tests/output/node_parent.mjs")];
  return kind === "pipe" ? [...parent, "inherit"] : [...parent, "pipe", ...parent, "inherit"];
}

/** Reads a stream with pauses, so that its writer finds it full. */
async function readSlowly(stream: ReadableStream<Uint8Array>) {
  const chunks: Uint8Array[] = [];
  for await (const chunk of stream) if (chunks.push(chunk) % 200 === 1) await pause(50);
  return concat(chunks);
}

/** Runs a command whose output is read slowly, and whose input comes in two parts. */
export async function runSlowly([program, ...args]: string[], input = new Uint8Array()) {
  const child = new Deno.Command(program, {
    args,
    stdin: "piped",
    stdout: "piped",
    stderr: "piped",
    signal: AbortSignal.timeout(120_000),
  }).spawn();
  const feed = async () => {
    const writer = child.stdin.getWriter();
    await writer.write(input.subarray(0, input.length >> 1));
    await pause(300);
    await writer.write(input.subarray(input.length >> 1));
    await writer.close();
  };
  const [bytes, errors, { code }] = await Promise.all([
    readSlowly(child.stdout),
    readSlowly(child.stderr),
    child.status,
    feed().catch(() => {}),
  ]);
  return { code, bytes, stderr: new TextDecoder().decode(errors) };
}

/** Reads a daemon's standard output when it is told to, and no sooner. */
export class Consumer {
  text = "";
  readonly #reader: ReadableStreamDefaultReader<Uint8Array>;

  constructor(daemon: Running) {
    this.#reader = daemon.child.stdout.getReader();
  }

  /** Reads until it has the row with this id. */
  async readUpTo(id: number) {
    while (!idsIn(this.text).includes(id)) {
      const chunk = await within(60_000, this.#reader.read());
      assert(chunk?.value, `The output lacks row ${id}`);
      this.text += new TextDecoder().decode(chunk.value);
    }
  }

  die() {
    return this.#reader.cancel();
  }
}

/** Runs `stream` up to now, and returns what it prints. */
export async function printedBy(args: string[], ...more: string[]) {
  const { code, stdout, stderr } = await walsieve([...args, "--endpos", "now", ...more]);
  assert.equal(code, 0, stderr);
  return stdout;
}

// Parents and consumers for the tests of standard output.

import { pause } from "../../src/pause.ts";
import { concat } from "../../src/wal/bytes.ts";
import { ensureProgram } from "../../tools/ensure_program.ts";
import { fromRoot } from "../../tools/root.ts";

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

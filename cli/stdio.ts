import { ioError } from "../src/archive/io_error.ts";

/** The reader of our output has gone, as `head` does. That is no fault. */
export class OutputClosed extends Error {}

const encoder = new TextEncoder();
const sleeper = new Int32Array(new SharedArrayBuffer(4));

function writeAll(
  stream: { writeSync(bytes: Uint8Array): number },
  data: Uint8Array | string,
): void {
  const bytes = typeof data === "string" ? encoder.encode(data) : data;
  for (let at = 0; at < bytes.length;) {
    try {
      at += stream.writeSync(bytes.subarray(at));
    } catch (error) {
      // A parent can hand down a pipe in non-blocking mode.
      if (!(error instanceof Deno.errors.WouldBlock)) throw error;
      Atomics.wait(sleeper, 0, 0, 1);
    }
  }
}

export function writeOutput(data: Uint8Array | string): void {
  try {
    writeAll(Deno.stdout, data);
  } catch (error) {
    throw outputError(error);
  }
}

export function outputError(error: unknown): unknown {
  if (error instanceof Deno.errors.BrokenPipe) return new OutputClosed();
  return ioError(error, "write to", "standard output");
}

export function writeMessage(text: string): void {
  try {
    writeAll(Deno.stderr, text);
  } catch {
    // There is nowhere left to report this, and the work itself can go on.
  }
}

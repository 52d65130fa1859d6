// Writes to standard output and standard error, and waits until they have taken every byte.
//
// Whoever shares a pipe, a socket or a terminal with us can make it non-blocking at any moment, as
// Node does. The runtime then throws WouldBlock after a partial write, and loses the count of the
// bytes that went out. So those three kinds are written through the C library.

import { ioError } from "../fs/io_error.ts";
import { WalsieveError } from "../base/errors.ts";
import {
  Errno,
  lastErrno,
  type Libc,
  openLibc,
  Poll,
  pollRequest,
  systemError,
} from "../base/libc.ts";

/** The reader of our output has gone. That ends a command quietly, but is a fault for a daemon. */
export class OutputClosed extends Error {}

export const STDOUT = 1;
export const STDERR = 2;
export type Descriptor = typeof STDOUT | typeof STDERR;

/** `file` and `device`, such as /dev/null, never make a writer wait for a reader. */
export type OutputKind = "pipe" | "socket" | "terminal" | "file" | "device";

/**
 * How many bytes the printing threads have written to standard output, in memory that they share.
 * It is set only by a daemon that has a consumer, so other commands are spared the counting.
 */
export const threadOutput: { bytes?: BigInt64Array } = {};

/** Linux's requests for the bytes that the other end has not read. */
const FIONREAD = 0x541b;
const SIOCOUTQ = 0x5411;
/** What a pipe holds by default, and the unit in which its reader makes room. */
const PIPE_BYTES = 64 * 1024;
const PIPE_PAGE_BYTES = 4096;

const encoder = new TextEncoder();
const kinds = new Map<Descriptor, OutputKind>();

export function streamOf(descriptor: Descriptor): typeof Deno.stdout {
  return descriptor === STDOUT ? Deno.stdout : Deno.stderr;
}

export function kindOf(descriptor: Descriptor): OutputKind {
  if (!kinds.has(descriptor)) kinds.set(descriptor, findKind(descriptor));
  return kinds.get(descriptor)!;
}

function findKind(descriptor: Descriptor): OutputKind {
  if (streamOf(descriptor).isTerminal()) return "terminal";
  try {
    const { isFile, isFifo, isSocket } = Deno.statSync(`/dev/fd/${descriptor}`);
    return isFile ? "file" : isFifo ? "pipe" : isSocket ? "socket" : "device";
  } catch {
    // Without /proc or the permission to look, a pipe is the safe guess.
    return "pipe";
  }
}

/** The C library, if this kind of output needs it and the host has it. */
export function libcFor(descriptor: Descriptor): Libc | undefined {
  const kind = kindOf(descriptor);
  return kind === "file" || kind === "device" ? undefined : openLibc();
}

/** Takes the result of a C call that wrote, and returns how many bytes went out. 0 means no room. */
export function writtenCount(libc: Libc, result: number): number {
  if (result >= 0) return result;
  const errno = lastErrno();
  if (errno === Errno.EAGAIN || errno === Errno.EINTR) return 0;
  throw systemError(libc, errno);
}

/**
 * How many bytes wait in the pipe or socket that is standard output. For a Unix socket the answer
 * includes the kernel's bookkeeping, so it is too high until it is 0.
 */
export function unreadBytes(libc: Libc): number {
  const unread = new Int32Array(1);
  const request = kindOf(STDOUT) === "socket" ? SIOCOUTQ : FIONREAD;
  libc.ioctl(STDOUT, request, new Uint8Array(unread.buffer));
  return unread[0];
}

/**
 * The first bytes, as many as standard output has room for, or else one page. A blocking write tells
 * nothing until it is over, so a longer one would make a slow reader look like one that has stalled.
 */
export function nextPiece(libc: Libc, bytes: Uint8Array): Uint8Array {
  return bytes.subarray(0, Math.max(PIPE_PAGE_BYTES, PIPE_BYTES - unreadBytes(libc)));
}

export function writeAll(descriptor: Descriptor, data: Uint8Array | string): void {
  const libc = libcFor(descriptor);
  let rest = typeof data === "string" ? encoder.encode(data) : data;
  while (rest.length > 0) {
    const count = libc
      ? writtenCount(libc, libc.write(descriptor, rest, rest.length))
      : streamOf(descriptor).writeSync(rest);
    if (count === 0) libc?.poll(pollRequest(descriptor, Poll.out), 1, -1);
    rest = rest.subarray(count);
  }
}

export function writeOutput(data: Uint8Array | string): void {
  try {
    writeAll(STDOUT, data);
  } catch (error) {
    throw outputError(error);
  }
}

export function outputError(error: unknown): unknown {
  if (error instanceof Deno.errors.BrokenPipe) return new OutputClosed();
  if (!(error instanceof Deno.errors.WouldBlock)) {
    return ioError(error, "write to", "standard output");
  }
  return new WalsieveError(
    "IO_FAILED",
    "Standard output is non-blocking and full, and without Linux's C library walsieve cannot " +
      "tell how much of a write it took",
    "Redirect the output to a file or a blocking pipe, or on Linux give Deno --allow-ffi",
  );
}

/** What {@link OutputClosed} means for a daemon. */
export function consumerGone(): WalsieveError {
  return new WalsieveError(
    "OUTPUT_CLOSED",
    "The program that reads standard output has closed it. What it read in its last seconds " +
      "does not count as delivered",
    "Run again with the same --state, which sends that again",
  );
}

export function writeMessage(text: string): void {
  try {
    writeAll(STDERR, text);
  } catch {
    // There is nowhere left to report this, and the work itself can go on.
  }
}

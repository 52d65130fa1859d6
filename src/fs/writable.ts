// Whether this process could write somewhere, asked without writing.

import { lastErrno, openLibc, systemError } from "../base/libc.ts";
import { statOf } from "./files.ts";
import { ioError } from "./io_error.ts";

const W_OK = 2;

/** Throws unless a file may be written, or a folder given new files. Off Linux, it need only exist. */
export function requireWritable(path: string): void {
  statOf(path);
  const libc = openLibc();
  if (!libc || libc.access(new TextEncoder().encode(`${path}\0`), W_OK) === 0) return;
  throw ioError(systemError(libc, lastErrno()), "write to", path);
}

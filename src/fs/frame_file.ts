// The container of snapshots and filter state: a line that names the format and its version, then
// frames of (length, CRC-32C, bytes), then a frame of length 0. Numbers are little-endian.

import { type ErrorCode, WalsieveError } from "../base/errors.ts";
import { viewOf } from "../base/bytes.ts";
import { crc32c } from "../wal/crc32c.ts";
import { ioError } from "./io_error.ts";
import { publishFile } from "./pending_file.ts";

export interface FrameFormat {
  /** Such as `walsieve snapshot`. */
  readonly name: string;
  /** The version that is written. Every one from 1 up to it can be read. */
  readonly version: number;
  /** What to report of a file that is damaged or of another kind. */
  readonly code: ErrorCode;
  readonly remedy: string;
}

/** Gives a frame that is valid until the next. With `skips` it passes over it, and gives no bytes. */
export type NextFrame = (skips?: boolean) => Uint8Array;

const FRAME_HEADER_BYTES = 8;

export function writeFrames(
  path: string,
  format: FrameFormat,
  frames: Iterable<Uint8Array>,
): Promise<void> {
  return publishFile(path, framed(format, frames));
}

/** The bytes of a file that holds these frames. */
export function* framed(format: FrameFormat, frames: Iterable<Uint8Array>): Generator<Uint8Array> {
  yield new TextEncoder().encode(`${format.name} ${format.version}\n`);
  for (const frame of frames) {
    yield new Uint8Array(Uint32Array.of(frame.length, crc32c(frame)).buffer);
    yield frame;
  }
  yield new Uint8Array(FRAME_HEADER_BYTES);
}

/** Opens a file, lets `decode` take all its frames, and closes it. */
export function readFrames<Result>(
  path: string,
  format: FrameFormat,
  decode: (nextFrame: NextFrame, version: number) => Result,
): Result {
  let file: Deno.FsFile | undefined;
  let offset = 0;
  const invalid = (problem: string, remedy = format.remedy): WalsieveError =>
    new WalsieveError(format.code, `Expected a ${format.name} file, ${problem}`, remedy, {
      file: path,
      offset,
    });
  try {
    file = Deno.openSync(path);
    const { size } = file.statSync();
    let buffer = new ArrayBuffer(0);
    const read = (length: number): Uint8Array => {
      if (length > size - offset) throw invalid("found one that is cut short");
      if (length > buffer.byteLength) buffer = new ArrayBuffer(length + (length >>> 2));
      const bytes = new Uint8Array(buffer, 0, length);
      for (let at = 0; at < length;) {
        const count = file!.readSync(bytes.subarray(at));
        if (count === null) throw invalid("found one that is cut short");
        at += count;
      }
      offset += length;
      return bytes;
    };
    const [line] = new TextDecoder().decode(read(Math.min(size, 64))).split("\n");
    offset = 0;
    if (!line.startsWith(`${format.name} `)) throw invalid("found something else");
    const digits = line.slice(format.name.length + 1);
    const version = Number(digits);
    if (!/^[1-9]\d*$/.test(digits) || version > format.version) {
      throw invalid(
        `version ${format.version}, found "${line}"`,
        "Use the walsieve that wrote it, or a newer one",
      );
    }
    offset = file.seekSync(line.length + 1, Deno.SeekMode.Start);
    const nextFrame: NextFrame = (skips) => {
      const header = viewOf(read(FRAME_HEADER_BYTES));
      const [length, checksum] = [header.getUint32(0, true), header.getUint32(4, true)];
      if (skips) {
        offset = file!.seekSync(offset + length, Deno.SeekMode.Start);
        return new Uint8Array();
      }
      const frame = read(length);
      if (crc32c(frame) !== checksum) {
        throw invalid("found one with a wrong checksum");
      }
      return frame;
    };
    const result = decode(nextFrame, version);
    if (nextFrame().length > 0 || offset < size) throw invalid("found more after its end");
    return result;
  } catch (error) {
    const isMalformed = error instanceof SyntaxError || error instanceof TypeError ||
      error instanceof RangeError;
    throw isMalformed
      ? invalid(`found one that is malformed (${error.message})`)
      : ioError(error, "read", path);
  } finally {
    file?.close();
  }
}

export function jsonFrame(value: unknown): Uint8Array {
  return new TextEncoder().encode(JSON.stringify(value));
}

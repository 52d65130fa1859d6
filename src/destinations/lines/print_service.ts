// The second thread of print_thread.ts. It answers each buffer of batches once it has printed it.

import { disk, type DiskFile } from "../../fs/disk.ts";
import type { Database } from "../../classify/classified_batch.ts";
import { type StoredBatch, Texts } from "../../decode/change_batch.ts";
import { type Attachments, Unpacker } from "./packing.ts";
import type { TextOptions } from "../../decode/row_text.ts";
import { WalsieveError, type Warning } from "../../base/errors.ts";
import { viewOf } from "../../base/bytes.ts";
import { freeIfLarge } from "../../base/large.ts";
import { BufferedOutput, type OutputCounts } from "./buffered_output.ts";
import { type FormatName, makeFormat } from "../../formats/formats.ts";
import type { FormatOptions } from "../../formats/options.ts";
import { libcFor, nextPiece, OutputClosed, STDOUT, writeOutput } from "../../stdio/stdio.ts";

/** The first message. */
export interface PrintSetUp extends TextOptions {
  readonly major: number;
  readonly format: FormatName;
  readonly options: FormatOptions;
  /** A file to append to, instead of printing. */
  readonly file?: { readonly path: string; readonly inode: number };
  /** The main thread's count of the bytes that have been printed here, if it keeps one. */
  readonly threadBytes?: BigInt64Array;
}

export interface PrintRequest {
  readonly buffer: SharedArrayBuffer;
  readonly length: number;
  readonly attachments: Attachments;
  /** Undefined only before the first batch. */
  readonly database: Database | undefined;
  /** The entries of the only batch in the buffer, if they are large. They now belong to this thread. */
  readonly largeEntries?: Uint8Array;
  /** With either, all text is written out before the reply. */
  readonly ending?: "flush" | "close";
}

export interface PrintReply {
  readonly counts: OutputCounts;
  readonly warnings: readonly Warning[];
  readonly failure?: "closed" | Pick<WalsieveError, "code" | "message" | "remedy" | "position">;
}

/** Returns what answers each request. After a failure it prints nothing more. */
export function printService(setUp: PrintSetUp): (request: PrintRequest) => PrintReply {
  const warnings: Warning[] = [];
  const format = makeFormat(setUp.format, setUp.options, (each) => warnings.push(each), true);
  let file: DiskFile | undefined;
  const print = (bytes: Uint8Array): void => {
    if (!setUp.threadBytes) return writeOutput(bytes);
    const libc = libcFor(STDOUT);
    while (bytes.length > 0) {
      const piece = libc ? nextPiece(libc, bytes) : bytes;
      writeOutput(piece);
      Atomics.add(setUp.threadBytes, 0, BigInt(piece.length));
      bytes = bytes.subarray(piece.length);
    }
  };
  const output = new BufferedOutput(format, setUp.file ? (bytes) => file!.write(bytes) : print);
  const unpacker = new Unpacker(new Texts(setUp.major, setUp));
  const add = (batch: StoredBatch): void => {
    const steps = output.add(batch);
    // Writes block on this thread, so there is nothing to wait for between the steps.
    if (steps) Array.from(steps);
  };
  let failure: PrintReply["failure"];
  const attempt = (action: () => void): void => {
    try {
      action();
    } catch (error) {
      if (error instanceof OutputClosed) failure ??= "closed";
      else if (error instanceof WalsieveError) {
        const { code, message, remedy, position } = error;
        failure ??= { code, message, remedy, position };
      } else throw error;
    }
  };
  attempt(() => file = setUp.file && openAgain(setUp.file));
  return ({ buffer, length, attachments, database, largeEntries: large, ending }) => {
    if (!failure) {
      const block = large && { bytes: large, view: viewOf(large), length: large.length };
      const take = block ? (batch: StoredBatch): void => add(batch.with(block)) : add;
      const packed = new Uint8Array(buffer, 0, length);
      attempt(() => unpacker.unpack(packed, attachments, database!, take));
      if (ending || failure) attempt(() => output.flush());
    }
    if (large) freeIfLarge(large);
    if (ending === "close") file?.close();
    return { counts: output.counts, warnings: warnings.splice(0), failure };
  };
}

function openAgain({ path, inode }: NonNullable<PrintSetUp["file"]>): DiskFile {
  const file = disk.open(path, { use: "append", mode: 0o600 });
  if (file.stat().ino === inode) return file;
  file.close();
  throw new WalsieveError("IO_FAILED", `${path} is now another file`, "Run again");
}

// Files that hold only the changed blocks of a relation's file, and laying them over an earlier copy.
// WAL-G's delta backups and PostgreSQL's incremental backups differ only in their headers.

import { viewOf } from "../base/bytes.ts";
import { readAt } from "../fs/files.ts";
import { attemptIo } from "../fs/io_error.ts";
import { PAGE_BYTES } from "../wal/page.ts";
import { damaged } from "./faults.ts";
import { Pacer } from "./pacer.ts";

/** `RELSEG_SIZE`: a relation's file has at most this many blocks. */
const MAX_BLOCKS = 2 ** 30 / PAGE_BYTES;

interface Header {
  readonly blockCount: number;
  /** The earlier copy is cut or extended to this many blocks before the changed ones are written. */
  readonly keptBlocks: number;
  /** Where the blocks begin. Their numbers, of four bytes each, follow the header. */
  readonly dataAt: number;
}

export interface IncrementFormat {
  readonly name: string;
  /** The first four bytes, as a little-endian number. */
  readonly magic: number;
  readonly headerBytes: number;
  readHeader(view: DataView): Header;
}

/** See pagefile.go in WAL-G. It starts with "wi1" and 0x55. */
export const WALG_INCREMENT: IncrementFormat = {
  name: "WAL-G increment",
  magic: 0x55316977,
  headerBytes: 16,
  readHeader(view) {
    const blockCount = view.getUint32(12, true);
    const keptBlocks = Number(view.getBigUint64(4, true)) / PAGE_BYTES;
    return { blockCount, keptBlocks, dataAt: 16 + 4 * blockCount };
  },
};

/** See pg_combinebackup's reconstruct.c. Its blocks, if it has any, are aligned. */
export const POSTGRES_INCREMENT: IncrementFormat = {
  name: "incremental file",
  magic: 0xd3ae1f0d,
  headerBytes: 12,
  readHeader(view) {
    const blockCount = view.getUint32(4, true);
    const end = 12 + 4 * blockCount;
    const dataAt = blockCount === 0 ? end : Math.ceil(end / PAGE_BYTES) * PAGE_BYTES;
    return { blockCount, keptBlocks: view.getUint32(8, true), dataAt };
  },
};

/**
 * Lays the increment at `path` over the file at `target`.
 *
 * @param origin What errors call the increment.
 */
export async function applyIncrement(
  format: IncrementFormat,
  path: string,
  target: string,
  origin: string,
): Promise<void> {
  using input = attemptIo("read", path, () => Deno.openSync(path));
  const { keptBlocks, dataAt, blocks } = readIndex(format, input, path, origin);
  using output = attemptIo("write", target, () => Deno.openSync(target, { write: true }));
  attemptIo("write", target, () => output.truncateSync(keptBlocks * PAGE_BYTES));
  const pacer = new Pacer();
  for (const [index, block] of blocks.entries()) {
    const page = readAt(input, path, dataAt + index * PAGE_BYTES, PAGE_BYTES);
    attemptIo("write", target, () => {
      output.seekSync(block * PAGE_BYTES, Deno.SeekMode.Start);
      for (let at = 0; at < page.length;) at += output.writeSync(page.subarray(at));
    });
    if (pacer.isDue) await pacer.report(0, 0);
  }
}

function readIndex(
  { name, magic, headerBytes, readHeader }: IncrementFormat,
  input: Deno.FsFile,
  path: string,
  origin: string,
): Header & { blocks: number[] } {
  const head = viewOf(readAt(input, path, 0, headerBytes));
  if (head.byteLength < headerBytes || head.getUint32(0, true) !== magic) {
    throw damaged(`the header of a ${name}, found other bytes`, origin, 0);
  }
  const header = readHeader(head);
  const { blockCount, keptBlocks, dataAt } = header;
  if (!Number.isInteger(keptBlocks) || Math.max(keptBlocks, blockCount) > MAX_BLOCKS) {
    const found = Math.max(keptBlocks, blockCount);
    throw damaged(`a whole number of blocks up to ${MAX_BLOCKS}, found ${found}`, origin, 4);
  }
  const [expected, { size }] = [dataAt + blockCount * PAGE_BYTES, input.statSync()];
  if (size !== expected) throw damaged(`a ${name} of ${expected} bytes, found ${size}`, origin);
  const numbers = viewOf(readAt(input, path, headerBytes, 4 * blockCount));
  const blocks = Array.from({ length: blockCount }, (_, at) => numbers.getUint32(4 * at, true));
  // Both tools list the blocks in order.
  const bad = blocks.findIndex((block, at) =>
    block >= MAX_BLOCKS || block <= (blocks[at - 1] ?? -1)
  );
  if (bad < 0) return { ...header, blocks };
  const problem = `rising block numbers below ${MAX_BLOCKS}, found ${blocks[bad]}`;
  throw damaged(problem, origin, headerBytes + 4 * bad);
}

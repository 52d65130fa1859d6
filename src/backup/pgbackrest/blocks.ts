// Puts a file of a block incremental set together from its super blocks.

import { concat } from "../../base/bytes.ts";
import { isRemote, type Range } from "../../store/store.ts";
import { damaged } from "../faults.ts";
import { type BlockSizes, parseBlockMap, type SuperBlock } from "./block_map.ts";
import { type Compression, type Piece, readPiece } from "./piece.ts";

/** By default a super block has 1 MB at most. */
const READ_AHEAD_BYTES = 4 * 2 ** 20;
const READ_AHEAD_COUNT = 4;

export interface BlockFile extends BlockSizes {
  /** The file or bundle that has the map, and where. */
  readonly location: string;
  readonly map: Range;
  readonly compression: Compression;
  /** Where a set keeps its blocks of this file. */
  locate(reference: number, bundle: number): string;
}

export async function* readInBlocks(file: BlockFile): AsyncGenerator<Uint8Array> {
  const { location, map, blockBytes, compression } = file;
  const mapPiece = { location, range: map, compression: "none", isRaw: false } as const;
  const runs = parseBlockMap(await readWhole(mapPiece, map.bytes), file, location);
  const load = ({ reference, bundle, offset, storedBytes, plainBytes }: SuperBlock) => {
    const range = { offset, bytes: storedBytes };
    const piece = { location: file.locate(reference, bundle), range, compression, isRaw: true };
    return readWhole(piece, plainBytes);
  };
  // Each set's super blocks come in order, so only the last one of each set can be needed again.
  const current = new Map<number, { superBlock: SuperBlock; content: Uint8Array }>();
  const superBlocks = [...new Set(runs.map(({ superBlock }) => superBlock))];
  const ahead: Promise<Uint8Array>[] = [];
  let started = 0;
  try {
    for (const { superBlock, firstBlock, blockCount } of runs) {
      if (current.get(superBlock.reference)?.superBlock !== superBlock) {
        const fits = Math.min(READ_AHEAD_COUNT, READ_AHEAD_BYTES / superBlock.plainBytes);
        const count = isRemote(location) ? fits : 1;
        while (ahead.length < count && started < superBlocks.length) {
          ahead.push(load(superBlocks[started++]));
          // A fault is thrown when its turn comes.
          ahead.at(-1)!.catch(() => {});
        }
        current.set(superBlock.reference, { superBlock, content: await ahead.shift()! });
      }
      const { content } = current.get(superBlock.reference)!;
      yield content.subarray(firstBlock * blockBytes, (firstBlock + blockCount) * blockBytes);
    }
  } finally {
    await Promise.allSettled(ahead);
  }
}

async function readWhole(piece: Piece, limitBytes: number): Promise<Uint8Array> {
  const chunks: Uint8Array[] = [];
  let bytes = 0;
  for await (const chunk of readPiece(piece)) {
    bytes += chunk.length;
    if (bytes > limitBytes) {
      const expected = `a super block of ${limitBytes} bytes, found more`;
      throw damaged(expected, piece.location, piece.range?.offset);
    }
    chunks.push(new Uint8Array(chunk));
  }
  return concat(chunks);
}

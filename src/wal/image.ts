import { decompressLz4 } from "./lz4.ts";
import { PAGE_BYTES } from "./page.ts";
import { decompressPglz } from "./pglz.ts";
import { type BlockReference, ImageFlag, type RecordReader } from "./record.ts";
import { decompressZstd } from "./zstd.ts";

const page = new Uint8Array(PAGE_BYTES);

/** Rebuilds the page that a block reference carries an image of. It is valid until the next call. */
export function restoreImage(record: RecordReader, block: BlockReference): Uint8Array {
  const flags = block.imageFlags;
  const image = record.data.subarray(block.start, block.start + block.imageBytes);
  const holeStart = record.view.getUint16(block.imageHeader + 2, true);
  const holeBytes = !(flags & ImageFlag.hole)
    ? 0
    : flags & ImageFlag.compressed
    ? record.view.getUint16(block.imageHeader + 5, true)
    : PAGE_BYTES - image.length;
  if (holeBytes < 0 || holeStart + holeBytes > PAGE_BYTES) {
    throw record.malformed("a page image whose hole lies outside the page");
  }
  const packed = page.subarray(0, PAGE_BYTES - holeBytes);
  if (!unpack(flags, image, packed)) throw record.malformed("a page image that does not unpack");
  page.copyWithin(holeStart + holeBytes, holeStart, packed.length);
  return page.fill(0, holeStart, holeStart + holeBytes);
}

function unpack(flags: number, image: Uint8Array, target: Uint8Array): boolean {
  if (flags & ImageFlag.pglz) return decompressPglz(image, target);
  if (flags & ImageFlag.lz4) return decompressLz4(image, target);
  if (flags & ImageFlag.zstd) return decompressZstd(image, target);
  if (image.length === target.length) target.set(image);
  return image.length === target.length;
}

// Looks for text in WAL and in data folders, also where compression hides it from a plain search.

import { Buffer } from "node:buffer";
import { readdirSync, statSync } from "node:fs";
import { restoreImage } from "../../src/wal/image.ts";
import { RecordReader } from "../../src/wal/record.ts";
import { Walker } from "../../src/wal/walker.ts";

/** How much of a compressed value is unpacked. It is less than a TOAST chunk. */
const PREFIX_BYTES = 400;

/** Which of these texts are in a run of segments: in records, in page images, or between them. */
export function textsInWal(wal: Uint8Array, texts: readonly string[]) {
  const parts = [wal];
  const walker = new Walker();
  const record = new RecordReader();
  const take = (batches: Iterable<Parameters<RecordReader["load"]>[0]>) => {
    for (const batch of batches) {
      parts.push(batch.data.slice());
      for (const index of batch.offsets.keys()) {
        const { blocks, blockCount } = record.load(batch).read(index);
        const images = blocks.slice(0, blockCount).filter(({ imageBytes }) => imageBytes > 0);
        parts.push(...images.map((block) => restoreImage(record, block)));
      }
    }
  };
  take(walker.push(wal));
  take(walker.finish());
  return textsIn(parts, texts);
}

/** The same for all files under a folder. */
export function textsInFolder(folder: string, texts: readonly string[]) {
  const paths = readdirSync(folder, { recursive: true, encoding: "utf8" })
    .map((name) => `${folder}/${name}`)
    .filter((path) => statSync(path).isFile());
  return textsIn(paths.map((path) => Deno.readFileSync(path)), texts);
}

function textsIn(parts: readonly Uint8Array[], texts: readonly string[]) {
  const found = new Set<string>();
  for (const part of parts) {
    const bytes = Buffer.from(part.buffer, part.byteOffset, part.length);
    const unpacked = Buffer.from(unpackAll(bytes));
    for (const text of texts) if (bytes.includes(text) || unpacked.includes(text)) found.add(text);
  }
  return texts.filter((text) => found.has(text));
}

/**
 * The start of all that looks like a compressed value, in a row or in a first TOAST chunk: a 4-byte
 * varlena header, then the raw size and the method, then the data.
 */
function unpackAll(bytes: Buffer) {
  const out: number[] = [];
  for (let at = 0; at + 16 < bytes.length; at++) {
    if (bytes[at] & 1 || bytes[at + 1] > 0x7f || bytes[at + 2] | bytes[at + 3]) continue;
    const storedBytes = bytes.readUInt16LE(at) >> 2;
    if (storedBytes < 32) continue;
    const info = bytes.readUInt32LE(at + 4);
    const rawBytes = info & 0x3fffffff;
    if (rawBytes <= storedBytes || rawBytes > 1e6) continue;
    const data = bytes.subarray(at + 8, at + storedBytes);
    out.push(...info >>> 30 === 0 ? pglzPrefix(data) : lz4Prefix(data));
  }
  return out;
}

function pglzPrefix(data: Uint8Array) {
  const out: number[] = [];
  for (let at = 0; at < data.length && out.length < PREFIX_BYTES;) {
    const control = data[at++];
    for (let bit = 0; bit < 8; bit++) {
      if (!(control >> bit & 1)) {
        out.push(data[at++]);
        continue;
      }
      const distance = (data[at] & 0xf0) << 4 | data[at + 1];
      let length = (data[at] & 0x0f) + 3;
      at += 2;
      if (length === 18) length += data[at++];
      if (!repeat(out, distance, length)) return out;
    }
  }
  return out;
}

function lz4Prefix(data: Uint8Array) {
  const out: number[] = [];
  let at = 0;
  const lengthFrom = (length: number) => {
    for (let more = length === 15; more; more = data[at++] === 255) length += data[at];
    return length;
  };
  while (at < data.length && out.length < PREFIX_BYTES) {
    const token = data[at++];
    const literals = lengthFrom(token >> 4);
    out.push(...data.subarray(at, at += literals));
    const distance = data[at++] | data[at++] << 8;
    if (!repeat(out, distance, lengthFrom(token & 15) + 4)) break;
  }
  return out;
}

/** Returns false for a reference that no compressor would make. */
function repeat(out: number[], distance: number, length: number) {
  if (distance === 0 || distance > out.length) return false;
  for (let left = Math.min(length, PREFIX_BYTES); left > 0; left--) out.push(out.at(-distance)!);
  return true;
}

// Takes WAL apart into records and those into parts, and puts them together again with lengths,
// links and checksums mended, so that damage gets past the walker.

import { concat } from "../../src/base/bytes.ts";
import { restoreImage } from "../../src/wal/image.ts";
import { ImageFlag, RecordReader } from "../../src/wal/record.ts";
import { Walker } from "../../src/wal/walker.ts";
import type { Random } from "../support/random.ts";
import { words } from "../support/wal_builder.ts";
import { dataView, PAGE, sealed } from "../support/wal_format.ts";
import { editedOnce, mutated } from "./mutate.ts";

export interface Block {
  id: number;
  fork: number;
  /** Tablespace, database, file and block number. */
  place: Uint8Array;
  /** The whole page, if the record has its image. */
  page?: Uint8Array;
  data: Uint8Array;
}

export interface Parts {
  xid: number;
  info: number;
  rmid: number;
  origin: number;
  topXid: number;
  blocks: Block[];
  main: Uint8Array;
}

export interface Sample extends Parts {
  lsn: bigint;
  bytes: Uint8Array;
}

/** With pieces shorter than a page, no page goes through the kernel. */
export function* batchesOf(wal: Uint8Array, pieceBytes = wal.length) {
  const walker = new Walker({ allowPartial: true });
  for (let at = 0; at < wal.length; at += pieceBytes) {
    yield* walker.push(wal.subarray(at, at + pieceBytes), at + pieceBytes < wal.length);
  }
  yield* walker.finish();
}

export function recordsOf(wal: Uint8Array) {
  return batchesOf(wal).flatMap(({ data, offsets }) =>
    Array.from(offsets, (at) => data.slice(at, at + dataView(data).getUint32(at, true)))
  ).toArray();
}

/** Every record but segment switches. */
export function samplesOf(wal: Uint8Array): Sample[] {
  return batchesOf(wal).flatMap((batch) =>
    Array.from(batch.offsets, (start, index) => {
      const record = new RecordReader().load(batch).read(index);
      const { xid, info, rmid, origin, topXid, lsn, data, mainStart, totalBytes } = record;
      const blocks = record.blocks.map((block) => ({
        id: block.id,
        fork: block.fork,
        place: words(block.tablespace, block.database, block.relNumber, block.block),
        page: block.imageBytes > 0 ? restoreImage(record, block).slice() : undefined,
        data: data.subarray(block.start + block.imageBytes).slice(0, block.dataBytes),
      }));
      const end = start + totalBytes;
      const [bytes, main] = [data.slice(start, end), data.slice(mainStart, end)];
      return { xid, info, rmid, origin, topXid, blocks, main, lsn, bytes };
    })
  ).filter(({ rmid, info }) => rmid !== 0 || info !== 0x40).toArray();
}

/** The record's link and checksum are left to {@link layOut}. */
export function assembled({ xid, info, rmid, origin, topXid, blocks, main }: Parts) {
  const half = (value: number) => [value & 0xff, value >> 8];
  const heads = blocks.flatMap(({ id, fork, place, page, data }) => [
    ...[id, fork | (page ? 0x10 : 0) | (data.length > 0 ? 0x20 : 0), ...half(data.length)],
    ...page ? [...half(page.length), 0, 0, ImageFlag.apply] : [],
    ...place,
  ]);
  if (origin) heads.push(253, ...half(origin));
  if (topXid) heads.push(252, ...words(topXid));
  if (main.length > 255) heads.push(254, ...words(main.length));
  else if (main.length > 0) heads.push(255, main.length);
  return concat([
    words(0, xid, 0, 0, info | rmid << 8, 0),
    Uint8Array.from(heads),
    ...blocks.flatMap(({ page, data }) => page ? [page, data] : [data]),
    main,
  ]);
}

/** Damages a heap page's header, its line pointers or one tuple. */
export function mutatedPage(original: Uint8Array, random: Random) {
  const page = original.slice();
  const lines = Math.max(1, Math.min(400, dataView(page).getUint16(12, true) - 24 >> 2));
  const pointer = dataView(page).getUint32(24 + 4 * random.below(lines), true);
  const part = random.chance(30)
    ? page
    : page.subarray(pointer & 0x7fff).subarray(0, pointer >>> 17);
  part.set(editedOnce(part, random));
  return page;
}

/** A record with one part damaged, or taken from another. */
export function mutatedRecord(sample: Sample, other: Sample, random: Random) {
  const parts: Parts = { ...sample, blocks: sample.blocks.map((block) => ({ ...block })) };
  const block = random.pick(parts.blocks);
  if (random.chance(15)) {
    return concat([sample.bytes.subarray(0, 24), mutated(sample.bytes.subarray(24), random)]);
  }
  const edits = [
    () => parts.main = mutated(parts.main, random),
    () => parts.main = mutated(parts.main, random),
    () => parts.info = random.chance(50) ? random.below(16) << 4 : other.info,
    () => parts[random.pick(["xid", "topXid"] as const)] = random.pick([0, other.xid, other.xid]),
    () => Object.assign(parts, random.pick([{ blocks: other.blocks }, { rmid: other.rmid }])),
  ];
  if (block) {
    edits.push(() => block.place = other.blocks[0]?.place ?? editedOnce(block.place, random));
    edits.push(() => block[random.pick(["id", "fork"] as const)] = random.below(4));
  }
  for (let weight = 0; weight < 4; weight++) {
    if (block?.data.length) edits.push(() => block.data = mutated(block.data, random));
    if (block?.page) edits.push(() => block.page = mutatedPage(block.page!, random));
  }
  do random.pick(edits)(); while (random.chance(20));
  return assembled(parts);
}

/** Picks among the kinds evenly, however rare some are. */
export function pickerByKind(samples: readonly Sample[], kindOf: (sample: Sample) => string) {
  const kinds = [...Map.groupBy(samples, kindOf).values()];
  return (random: Random) => random.pick(random.pick(kinds));
}

/** The start of a segment that has the header of `model`, up to the last record's page. */
export function layOut(model: Uint8Array, records: readonly Uint8Array[], padding = 0) {
  const size = records.reduce((sum, { length }) => sum + length + 8, 40);
  const wal = new Uint8Array(Math.ceil(size / (PAGE - 24)) * PAGE);
  const view = dataView(wal);
  const startLsn = dataView(model).getBigUint64(8, true);
  let at = 0;
  let previous = dataView(records[0]).getBigUint64(8, true);
  const openPage = (remainingBytes: number) => {
    wal.set(model.subarray(0, at === 0 ? 40 : 8), at);
    view.setUint16(at + 2, at === 0 ? 2 : Number(remainingBytes > 0), true);
    view.setBigUint64(at + 8, startLsn + BigInt(at), true);
    view.setUint32(at + 16, remainingBytes, true);
    at += at === 0 ? 40 : 24;
  };
  for (const original of records) {
    const record = original.slice();
    if (at % PAGE === 0) openPage(0);
    dataView(record).setUint32(0, record.length, true);
    dataView(record).setBigUint64(8, previous, true);
    sealed(record);
    previous = startLsn + BigInt(at);
    for (let done = 0; done < record.length;) {
      if (at % PAGE === 0) openPage(record.length - done);
      const piece = record.subarray(done, done += PAGE - at % PAGE);
      wal.set(piece, at);
      wal.fill(padding, at += piece.length, at += -at & 7);
    }
  }
  return wal.subarray(0, Math.ceil(at / PAGE) * PAGE);
}

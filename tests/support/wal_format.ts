// The WAL format and the filter's rewrite, written the slow and obvious way. It shares no code with
// src/, so that the two can be compared.

export const PAGE = 8192;

const CRC_TABLE = Uint32Array.from({ length: 256 }, (_, crc) => {
  for (let bit = 0; bit < 8; bit++) crc = crc >>> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
  return crc;
});

export function checksum(...parts: Uint8Array[]) {
  let crc = -1;
  for (const part of parts) {
    for (let at = 0; at < part.length; at++) crc = CRC_TABLE[(crc ^ part[at]) & 255] ^ crc >>> 8;
  }
  return ~crc >>> 0;
}

export function dataView(bytes: Uint8Array) {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** Gives a whole record its checksum. */
export function sealed(record: Uint8Array) {
  dataView(record).setUint32(20, checksum(record.subarray(24), record.subarray(0, 20)), true);
  return record;
}

/** Where a run of segments starts, and their size. */
export function geometryOf(wal: Uint8Array) {
  const view = dataView(wal);
  return { startLsn: view.getBigUint64(8, true), segmentBytes: view.getUint32(32, true) };
}

export function headerBytesAt(pageOffset: number, segmentBytes: number) {
  return pageOffset % segmentBytes === 0 ? 40 : 24;
}

export interface Extent {
  lsn: bigint;
  length: number;
}

/** The stretches of a run that hold a record, between the page headers. */
export function piecesOf(wal: Uint8Array, { lsn, length }: Extent) {
  const { startLsn, segmentBytes } = geometryOf(wal);
  const pieces = [];
  for (let at = Number(lsn - startLsn); length > 0;) {
    if (at % PAGE === 0) at += headerBytesAt(at, segmentBytes);
    const size = Math.min(length, PAGE - at % PAGE);
    pieces.push(wal.subarray(at, at += size));
    length -= size;
  }
  return pieces;
}

/** The offset in the run just past a record. */
export function endOf(wal: Uint8Array, extent: Extent) {
  const last = piecesOf(wal, extent).at(-1)!;
  return last.byteOffset - wal.byteOffset + last.length;
}

export function readRecord(wal: Uint8Array, extent: Extent) {
  const record = new Uint8Array(extent.length);
  piecesOf(wal, extent).reduce((at, piece) => (record.set(piece, at), at + piece.length), 0);
  return record;
}

export function writeRecord(wal: Uint8Array, lsn: bigint, record: Uint8Array) {
  let at = 0;
  for (const piece of piecesOf(wal, { lsn, length: record.length })) {
    piece.set(record.subarray(at, at += piece.length));
  }
}

/** The header of main data that, with it, fills a body. */
export function mainDataHeader(bodyBytes: number) {
  if (bodyBytes === 0) return [];
  if (bodyBytes <= 257) return [255, bodyBytes - 2];
  return [254, ...new Uint8Array(Uint32Array.of(bodyBytes - 5).buffer)];
}

function noopFor(record: Uint8Array) {
  const noop = new Uint8Array(record.length);
  noop.set(record.subarray(0, 4), 0);
  noop.set(record.subarray(8, 16), 8);
  noop[16] = 0x20;
  noop.set(mainDataHeader(record.length - 24), 24);
  return sealed(noop);
}

export interface Fate extends Extent {
  /** Of a torn record only the header is kept, and `length` is as much of that as was written. */
  isKept: boolean;
}

/** What the filter must give: page headers up to the last record, and the records or their NOOPs. */
export function expectedOutput(wal: Uint8Array, fates: readonly Fate[]) {
  const output = new Uint8Array(wal.length);
  const { segmentBytes } = geometryOf(wal);
  const end = endOf(wal, fates.at(-1)!);
  for (let at = 0; at < end; at += PAGE) {
    output.set(wal.subarray(at, at + headerBytesAt(at, segmentBytes)), at);
  }
  for (const fate of fates) {
    const record = readRecord(wal, fate);
    writeRecord(output, fate.lsn, fate.isKept ? record : noopFor(record));
  }
  return output.subarray(0, Math.ceil(end / segmentBytes) * segmentBytes);
}

/** Cuts a run into files with the names that PostgreSQL would give them. */
export function splitSegments(wal: Uint8Array, timeline = 1) {
  const { startLsn, segmentBytes } = geometryOf(wal);
  const files: Record<string, Uint8Array> = {};
  for (let at = 0; at < wal.length; at += segmentBytes) {
    const lsn = startLsn + BigInt(at);
    const name = [timeline, lsn / 2n ** 32n, lsn % 2n ** 32n / BigInt(segmentBytes)]
      .map((part) => part.toString(16).toUpperCase().padStart(8, "0")).join("");
    files[name] = wal.subarray(at, at + segmentBytes);
  }
  return files;
}

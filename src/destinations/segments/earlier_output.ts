// Makes new output agree with the segments that an earlier run left in the output folder.
//
// Version 0.1.0 kept some records that are now dropped, as does a run with `--keep-statistics`. Where
// the folder has such a record, it is kept again. Otherwise a segment that is filtered twice would
// conflict with itself, and a record that runs from an old segment into a new one would be cut in two.

import { exists, readPart } from "../../fs/files.ts";
import { FIRST_USER_OID } from "../../catalog/system_catalogs.ts";
import type { WarningHandler } from "../../base/errors.ts";
import { type ClassifiedBatch, Note, Route } from "../../classify/classified_batch.ts";
import { firstRecordFrom } from "../../wal/batch.ts";
import { viewOf } from "../../base/bytes.ts";
import type { Lsn } from "../../wal/lsn.ts";
import { advanceLsn } from "../../wal/page.ts";
import { RecordReader } from "../../wal/record.ts";
import { crcOf, RecordHeader } from "../../wal/record_header.ts";
import { Rmgr } from "../../wal/rmgr.ts";
import { segmentStart } from "../../wal/segment_name.ts";
import type { OutputFolder } from "./output_folder.ts";
import type { SegmentNamer } from "./segment_writer.ts";

export class EarlierOutput {
  readonly #record = new RecordReader();
  /** The last segment that was looked for. */
  #last: { lsn: Lsn; timeline: number; path: string | undefined } | undefined;
  #hasWarned = false;

  constructor(
    private readonly folder: OutputFolder,
    private readonly nameOf: SegmentNamer,
    private readonly onWarning: WarningHandler,
  ) {}

  /**
   * Marks as kept each record that an earlier run wrote to the folder unfiltered.
   *
   * @param firstLsn The start of the first segment that this run writes.
   */
  keepAgain(batch: ClassifiedBatch, firstLsn: Lsn): void {
    const { segmentBytes } = batch.cluster;
    const record = this.#record.load(batch);
    const count = this.folder.overwrites ? firstRecordFrom(batch, firstLsn) : batch.routes.length;
    // Of the records before the first segment, only the last can reach into it.
    let index = Math.max(0, firstRecordFrom(batch, firstLsn) - 1);
    while (index < count) {
      const segmentLsn = segmentStart(record.read(index).lsn, segmentBytes);
      const end = Math.min(count, firstRecordFrom(batch, segmentLsn + BigInt(segmentBytes)));
      const path = this.#pathOf(segmentLsn, batch);
      for (; path !== undefined && index < end; index++) {
        if (batch.routes[index] & Route.shadow) continue;
        if (!mayHaveBeenKept(record.read(index), batch.notes[index])) continue;
        if (!this.#hasOriginal(record, batch)) continue;
        batch.routes[index] |= Route.shadow;
        if (segmentLsn >= firstLsn && batch.notes[index] & Note.sieved) this.#warn(path);
      }
      index = end;
    }
  }

  #hasOriginal(record: RecordReader, batch: ClassifiedBatch): boolean {
    const crc = this.#readField(record, RecordHeader.crc, batch);
    if (crc !== undefined) return crc === crcOf(batch, record.index) >>> 0;
    // The checksum is in a segment that is not there yet, so compare the xid, which a NOOP zeroes.
    // If the original has no xid either, the bytes so far suit a NOOP, and it can be dropped.
    return record.xid !== 0 && this.#readField(record, RecordHeader.xid, batch) === record.xid;
  }

  /** Four bytes of a record's header, as the folder has them. */
  #readField(record: RecordReader, offset: number, batch: ClassifiedBatch): number | undefined {
    const { segmentBytes } = batch.cluster;
    const lsn = advanceLsn(record.lsn, offset, segmentBytes);
    const segmentLsn = segmentStart(lsn, segmentBytes);
    const path = this.#pathOf(segmentLsn, batch);
    return path === undefined ? undefined : readUint32(path, Number(lsn - segmentLsn));
  }

  #pathOf(lsn: Lsn, batch: ClassifiedBatch): string | undefined {
    const { timeline, cluster } = batch;
    if (this.#last?.lsn !== lsn || this.#last.timeline !== timeline) {
      const whole = `${this.folder.path}/${this.nameOf(lsn, timeline, cluster.segmentBytes)}`;
      this.#last = { lsn, timeline, path: [whole, `${whole}.partial`].find(exists) };
    }
    return this.#last.path;
  }

  #warn(path: string): void {
    if (this.#hasWarned) return;
    this.#hasWarned = true;
    this.onWarning({
      code: "OUTPUT_HAS_VALUES",
      message: `An earlier run left statistics or large objects in ${path}, and perhaps in later ` +
        "segments. They stay there. To drop them, filter all those segments again with --force " +
        "and without --state",
    });
  }
}

/** Version 0.1.0 also kept every file with a low number, and images of files that it could not name. */
function mayHaveBeenKept({ rmid, blockCount, blocks }: RecordReader, notes: number): boolean {
  if (notes & Note.sieved) return true;
  return blockCount > 0 && (rmid === Rmgr.xlog || blocks[0].relNumber < FIRST_USER_OID);
}

/** Bytes past the end of the file count as zeros. */
function readUint32(path: string, position: number): number {
  const bytes = new Uint8Array(4);
  bytes.set(readPart(path, position, 4));
  return viewOf(bytes).getUint32(0, true);
}

// Reads a few segments of a timeline, to learn when it began and when it last had a commit.

import { WalsieveError } from "../base/errors.ts";
import { isOutage } from "../store/store.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { ClusterInfo } from "../wal/page.ts";
import { RecordReader } from "../wal/record.ts";
import { readXactTime } from "../wal/records/xact.ts";
import { isCheckpoint, readCheckPoint, readEndOfRecovery } from "../wal/records/xlog.ts";
import { Rmgr, XactOp, XlogOp } from "../wal/rmgr.ts";
import { segmentStart } from "../wal/segment_name.ts";
import { timeOfUnix } from "../wal/time.ts";
import { Walker } from "../wal/walker.ts";
import { readInput } from "./read_input.ts";
import { isUnwritten, type SegmentFile } from "./segment_file.ts";

export interface Commit {
  readonly lsn: Lsn;
  readonly time: bigint;
}

/** The last commit at or after `fromLsn`, in the files of one timeline, which are in order. */
export async function lastCommit(
  files: readonly SegmentFile[],
  fromLsn: Lsn,
  cluster: ClusterInfo,
): Promise<Commit | undefined> {
  const size = BigInt(cluster.segmentBytes);
  let found: Commit | undefined;
  for (let index = files.length - 1; index >= 0 && !found; index--) {
    const [file, next] = [files[index], files.at(index + 1)];
    if (file.isSingle !== false && file.lsn + size <= fromLsn) break;
    if (await isUnwritten(file, cluster)) continue;
    // A commit record can run on into the next segment.
    const isJoined = !file.isPartial && next?.lsn === file.lsn + size;
    await findRecord(isJoined ? [file, next] : [file], (record) => {
      if (isCommit(record) && record.lsn >= fromLsn) {
        found = { lsn: record.lsn, time: readXactTime(record) };
      }
      return undefined;
    });
  }
  return found;
}

/**
 * The time of the first timed record that a line of history wrote after leaving `timeline`.
 * Undefined if the line has had no commit since then.
 *
 * @param files The line's files of later timelines, in order.
 */
export async function takeoverTime(
  files: readonly SegmentFile[],
  timeline: number,
  cluster: ClusterInfo,
): Promise<bigint | undefined> {
  let earliest: bigint | undefined;
  for (const file of files) {
    if (await isUnwritten(file, cluster)) continue;
    const hasCommit = await findRecord([file], (record) => {
      const time = record.batch.timeline > timeline ? writtenBy(record) : undefined;
      if (time === undefined) return undefined;
      if (earliest === undefined || time < earliest) earliest = time;
      return isCommit(record) || undefined;
    });
    if (hasCommit) return earliest;
  }
  return undefined;
}

/** Like {@link findRecord}, but damage gives undefined. The run reports it when it reaches the file. */
export async function probe<Result>(
  file: SegmentFile,
  visit: (record: RecordReader) => Result | undefined,
): Promise<Result | undefined> {
  try {
    return await findRecord([file], visit);
  } catch (error) {
    if (error instanceof WalsieveError && !isOutage(error)) return undefined;
    throw error;
  }
}

/** Visits the records of consecutive files until one gives a result. */
async function findRecord<Result>(
  files: readonly SegmentFile[],
  visit: (record: RecordReader) => Result | undefined,
): Promise<Result | undefined> {
  const walker = new Walker();
  const record = new RecordReader();
  for (const file of files) {
    try {
      for await (const chunk of readInput(file.path, { partial: true, into: walker.inbox })) {
        for (const batch of walker.push(chunk)) {
          record.load(batch);
          for (let index = 0; index < batch.offsets.length; index++) {
            const result = visit(record.read(index));
            if (result !== undefined) return result;
          }
        }
      }
    } catch (error) {
      if (isOutage(error) || !(error instanceof WalsieveError)) throw error;
      // The `.partial` segment that a promotion leaves of the old timeline may end in garbage.
      if (file.isPartial && error.code.startsWith("WAL_")) return undefined;
      const remedy =
        `${error.remedy}. It is read to choose among timelines, which --timeline spares`;
      const position = { file: file.path, lsn: error.position.lsn };
      throw new WalsieveError(error.code, error.message, remedy, position, { cause: error });
    }
  }
  return undefined;
}

/** Where the WAL goes on after a record. A switch takes up the rest of its segment. */
export function endOf(record: RecordReader): Lsn {
  const { segmentBytes } = record.batch.cluster;
  return isXlog(record, XlogOp.switch)
    ? segmentStart(record.endLsn + BigInt(segmentBytes - 1), segmentBytes)
    : record.endLsn;
}

export function isXlog(record: RecordReader, op: number): boolean {
  return record.is(Rmgr.xlog, op);
}

function isCommit({ rmid, op }: RecordReader): boolean {
  return rmid === Rmgr.transaction && (op === XactOp.commit || op === XactOp.commitPrepared);
}

/** The latest time at which a record can have been written, if it has a time. */
function writtenBy(record: RecordReader): bigint | undefined {
  if (isCommit(record)) return readXactTime(record);
  if (isXlog(record, XlogOp.endOfRecovery)) return readEndOfRecovery(record).endTime;
  if (!isCheckpoint(record)) return undefined;
  return timeOfUnix((readCheckPoint(record).time + 1) * 1000);
}

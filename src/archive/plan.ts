// Turns the paths that a user names into one run of segments, in order, on one line of history.

import { WalsieveError, type Warning, type WarningHandler } from "../base/errors.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import type { ClusterInfo } from "../wal/page.ts";
import { parseSegmentName } from "../wal/segment_name.ts";
import { chooseTimeline, type TimelineOptions } from "./choose_timeline.ts";
import { LineOfHistory } from "./line_of_history.ts";
import { type ArchiveFile, archiveFolderOf, listArchive, recognizeFile } from "./listing.ts";
import { folderOf, statOf } from "../fs/files.ts";
import { isOutage, isRemote, requireStat, stat } from "../store/store.ts";
import { hintAtWal } from "./near_miss.ts";
import { readInput } from "./read_input.ts";
import { startCommandsAt } from "./restore_command/restore_command.ts";
import {
  isUnwritten,
  misnamed,
  peekHeader,
  type SegmentFile,
  UNWRITTEN_REMEDY,
} from "./segment_file.ts";

/** What archivers call a file until it is whole, as in pgBackRest's `NAME.gz.pgbackrest.tmp`. */
const UNFINISHED_COPY = /[._-](tmp|temp|part|partial)\b/i;

export interface PlanOptions extends TimelineOptions {
  /** Read the segments that lie beside the named files, for the records and catalogs they share. */
  siblings?: boolean;
  /** Siblings that end before this LSN are not read. */
  neededFrom?: Lsn;
  /** Files and siblings that start outside these bounds are left out. */
  bounds?: { readonly fromLsn: Lsn; readonly toLsn?: Lsn };
}

/** Standard input, or a pipe with a name. It cannot be looked at before it is read. */
export interface StreamPlan {
  readonly stream: string;
}

export interface FilePlan {
  readonly stream?: undefined;
  /** Undefined only if there are no segments. */
  readonly cluster: ClusterInfo | undefined;
  /** The segments asked for. Gaps between them are found as they are read. */
  readonly files: readonly SegmentFile[];
  /** Siblings that lead up to the first file with no gap, and siblings after the last. */
  readonly before: readonly SegmentFile[];
  readonly after: readonly SegmentFile[];
  /** A file of zeros after the last, outside any pg_wal. It is an error if the WAL runs into it. */
  readonly zeroed?: SegmentFile;
  /** History files, and backup labels if nothing else was named. */
  readonly extras: readonly ArchiveFile[];
}

export type RunPlan = StreamPlan | FilePlan;

/** Where two inputs have the same segment, the first wins, unless the other has more of it. */
export async function planRun(
  inputs: readonly string[],
  options: PlanOptions = {},
): Promise<RunPlan> {
  const stream = streamAmong(inputs);
  if (stream !== undefined) return planStream(stream, inputs, options);
  const point = options.catalog ?? options.resumedAt;
  if (point) startCommandsAt(inputs, point, options.bounds === undefined);
  const folders = [];
  const skipped: ArchiveFile[] = [];
  const named: ArchiveFile[][] = [];
  for (const path of inputs) {
    const isFolder = await namesFolder(path);
    if (isFolder) folders.push(path);
    named.push(isFolder ? await filesOfFolder(path, skipped) : [recognizeFile(path)]);
  }
  const given = named.flat();
  const segments = given.filter(({ kind }) => kind === "segment" || kind === "unknown");
  const histories = given.filter(({ kind }) => kind === "history");
  if (segments.length === 0) {
    const extras = given.filter(({ kind }) => kind === "history" || kind === "backupLabel");
    if (skipped.length > 0) throw unknownSuffix(skipped[0]);
    if (folders.length > 0 || extras.length === 0) throw noSegments(inputs);
    return { cluster: undefined, files: [], before: [], after: [], extras };
  }
  const cluster = await clusterOf(segments);
  const located = [];
  for (const file of segments) located.push(await locate(file, cluster));
  const nearby = folders.length > 0 ? [] : await nearbyFiles(segments);
  const line = new LineOfHistory(cluster, [...histories, ...nearby]);
  const timeline = await chooseTimeline(line, located, options);
  const { fromLsn = 0n, toLsn } = options.bounds ?? {};
  const isInBounds = ({ lsn }: SegmentFile): boolean => lsn >= fromLsn && lsn < (toLsn ?? lsn + 1n);
  const files = await line.follow(located.filter(isInBounds), timeline, true);
  if (files.length === 0) throw noSegments(inputs);
  if (files.at(-1)!.timeline !== timeline && toLsn === undefined) {
    options.onWarning?.(notArchivedYet(timeline, files, cluster));
  }
  const header = await peekHeader(files[0]);
  if (header?.address !== files[0].lsn) throw misnamed(files[0], header);
  const unwritten = await dropUnwritten(files, cluster, options.onWarning);
  checkSkipped(skipped, files.at(-1)!, cluster, options);
  const siblings = options.siblings
    ? (await line.siblingsOf(files, nearby)).filter(isInBounds)
    : [];
  const before = await leadingUpTo(files[0].lsn, siblings, cluster, options.neededFrom ?? 0n);
  const last = files.at(-1)!;
  // An unfinished copy of a segment does not lead into the next.
  const after = last.isPartial ? [] : siblings.filter(({ lsn }) => lsn > last.lsn);
  const extras = [...histories, ...line.historyFiles(files)]
    .filter((file, index, all) => all.findIndex(({ name }) => name === file.name) === index);
  return { cluster, files, before, after, extras, zeroed: await zeroedAmong(unwritten) };
}

function planStream(stream: string, inputs: readonly string[], options: PlanOptions): StreamPlan {
  if (inputs.length > 1) {
    throw new WalsieveError(
      "USAGE",
      "A pipe cannot be read along with other inputs",
      "Give it alone. One pipe can carry many segments, one after another",
    );
  }
  if (options.timeline !== undefined) {
    const message = "--timeline chooses among files, but the input is a pipe";
    throw new WalsieveError("USAGE", message, "Name the folder, or leave --timeline out");
  }
  return { stream };
}

/** The input that is standard input or a pipe, if one is. */
export function streamAmong(inputs: readonly string[]): string | undefined {
  return inputs.length === 0 ? "-" : inputs.find((path) => path === "-" || isPipe(path));
}

/** An object that has a segment's name is not asked for until it is read. */
export async function namesFolder(path: string): Promise<boolean> {
  if (isRemote(path) && recognizeFile(path).kind === "segment") return false;
  return (await requireStat(path)).isFolder;
}

function isPipe(path: string): boolean {
  if (isRemote(path)) return false;
  const { isFile, isDirectory } = statOf(path);
  return !isFile && !isDirectory;
}

/** A folder's segments and history files. Segment names with unknown suffixes go into `skipped`. */
async function filesOfFolder(folder: string, skipped: ArchiveFile[]): Promise<ArchiveFile[]> {
  const files = await listArchive(folder);
  for (const file of files) {
    if (file.kind === "unknown" && /^[0-9A-F]{24}/.test(file.name)) skipped.push(file);
  }
  return files.filter(({ kind }) => kind === "segment" || kind === "history");
}

/**
 * Warns of skipped files, and throws if one continues the WAL. A skipped file in the middle is
 * reported later as a gap, but one past the end would go unnoticed.
 */
function checkSkipped(
  skipped: readonly ArchiveFile[],
  last: SegmentFile,
  { segmentBytes }: ClusterInfo,
  { endLsn, onWarning }: PlanOptions,
): void {
  if (skipped.length === 0) return;
  const nextLsn = last.isPartial ? last.lsn : last.lsn + BigInt(segmentBytes);
  const lost = skipped.find(({ name }) => {
    const { timeline, lsn } = parseSegmentName(name.slice(0, 24), segmentBytes);
    const isWanted = lsn >= nextLsn && timeline >= last.timeline && lsn <= (endLsn ?? lsn);
    return isWanted && !UNFINISHED_COPY.test(name);
  });
  if (lost) throw unknownSuffix(lost);
  onWarning?.({
    code: "FILE_SKIPPED",
    message: `Left out ${skipped.length} of the files, such as ${skipped[0].path}: ` +
      "their names start like a segment's but have an unknown suffix",
  });
}

function unknownSuffix({ path, name }: ArchiveFile): WalsieveError {
  return new WalsieveError(
    "WAL_NOT_WAL",
    "The WAL goes on in files whose suffix is unknown, and would be missed",
    `Decrypt or unpack each to its segment's name, such as ${name.slice(0, 24)}. ` +
      "If they hold no WAL, move them out of the folder",
    { file: path },
  );
}

async function nearbyFiles(files: readonly ArchiveFile[]): Promise<ArchiveFile[]> {
  const nearby = [];
  for (const folder of new Set(files.map(({ path }) => archiveFolderOf(path)))) {
    try {
      nearby.push(await listArchive(folder));
    } catch (error) {
      // A file can be readable in a folder that is not.
      if (isOutage(error) || !(error instanceof WalsieveError)) throw error;
    }
  }
  return nearby.flat();
}

/** Reads the oldest file's header. Its segment size is needed to turn file names into LSNs. */
async function clusterOf(files: readonly ArchiveFile[]): Promise<ClusterInfo> {
  const oldest = files.reduce((a, b) => b.name < a.name ? b : a);
  const header = await peekHeader(oldest);
  if (header) return header.cluster;
  throw new WalsieveError(
    "WAL_NOT_WAL",
    "This is not WAL: expected the header of a segment, found zeros",
    UNWRITTEN_REMEDY,
    { file: oldest.path, offset: 0 },
  );
}

/** Finds where a file's WAL starts: by its name, or else by its header. */
async function locate(file: ArchiveFile, { segmentBytes }: ClusterInfo): Promise<SegmentFile> {
  if (file.kind === "segment") return { ...file, ...parseSegmentName(file.name, segmentBytes) };
  const { timeline, address } = (await peekHeader(file))!;
  let size = 0;
  for await (const chunk of readInput(file.path, { partial: true })) {
    size += chunk.length;
    if (size > segmentBytes) break;
  }
  return { ...file, timeline, lsn: address, isSingle: size <= segmentBytes };
}

/** Takes blank and recycled files off the end, and returns them. */
async function dropUnwritten(
  files: SegmentFile[],
  cluster: ClusterInfo,
  onWarning: WarningHandler | undefined,
): Promise<SegmentFile[]> {
  const dropped: SegmentFile[] = [];
  while (files.length > 1 && await isUnwritten(files.at(-1)!, cluster)) {
    dropped.unshift(files.pop()!);
  }
  if (dropped.length === 0) return dropped;
  onWarning?.({
    code: "SEGMENT_UNWRITTEN",
    message: `Left out ${dropped.length} of the files, from ${dropped[0].path} on: ` +
      "they are blank or recycled, as pg_wal's last files are",
  });
  return dropped;
}

/**
 * The first unwritten file, if it is blank and seems to lie in an archive. A server archives no blank
 * file, but a crash of the archive's host can leave one.
 */
async function zeroedAmong(unwritten: readonly SegmentFile[]): Promise<SegmentFile | undefined> {
  const [first] = unwritten;
  if (!first || first.isPartial || await stat(`${folderOf(first.path)}/archive_status`)) {
    return undefined;
  }
  // A recycled file shows that these are copies of the files in pg_wal.
  for (const file of unwritten) if (await peekHeader(file)) return undefined;
  return first;
}

/** The siblings that precede `start` with no gap, back as far as `neededFrom`. */
async function leadingUpTo(
  start: Lsn,
  siblings: readonly SegmentFile[],
  cluster: ClusterInfo,
  neededFrom: Lsn,
): Promise<SegmentFile[]> {
  const byLsn = new Map(siblings.map((file) => [file.lsn, file]));
  const size = BigInt(cluster.segmentBytes);
  const found = [];
  // A catalog taken after `start` cannot replace the earlier WAL, so all of that is read.
  const oldest = neededFrom > start ? 0n : neededFrom;
  for (let lsn = start - size; lsn + size > oldest; lsn -= size) {
    const file = byLsn.get(lsn);
    if (!file || file.isPartial) break;
    found.push(file);
  }
  // Each look at an object costs a request. What another cluster has left lies at the far end.
  const last = found.at(-1);
  if (last && isRemote(last.path) && !await holdsOtherWal(last, cluster)) return found.reverse();
  const ours = [];
  for (const file of found) {
    if (await holdsOtherWal(file, cluster)) break;
    ours.push(file);
  }
  return ours.reverse();
}

/** Whether a sibling holds another segment's or cluster's WAL. Damage is left for its reader to report. */
async function holdsOtherWal(file: SegmentFile, { systemId }: ClusterInfo): Promise<boolean> {
  try {
    const header = await peekHeader(file);
    return header?.address !== file.lsn || header.cluster.systemId !== systemId;
  } catch (error) {
    if (error instanceof WalsieveError) return false;
    throw error;
  }
}

function notArchivedYet(
  timeline: number,
  files: readonly SegmentFile[],
  { segmentBytes }: ClusterInfo,
): Warning {
  const end = formatLsn(files.at(-1)!.lsn + BigInt(segmentBytes));
  return {
    code: "TIMELINE_SKIPPED",
    message:
      `The input has no segment of timeline ${timeline}, so its history is read only to ${end}`,
  };
}

function noSegments(inputs: readonly string[]): WalsieveError {
  return new WalsieveError(
    "ARCHIVE_EMPTY",
    `Expected WAL segments in ${inputs.join(", ")}, found none`,
    "Name an archive or a pg_wal folder, or the files themselves if they have other names" +
      hintAtWal(inputs[0]),
  );
}

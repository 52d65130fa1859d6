// Gathers the evidence for a range of commits: the WAL from files or a server, and a catalog that is
// taken back to before the range if it is later.

import { warnOfFoldersWithoutWal } from "../archive/near_miss.ts";
import { type FilePlan, type PlanOptions, planRun, streamAmong } from "../archive/plan.ts";
import { findWal } from "../archive/repositories/find_archive.ts";
import { restoreCommandAt, startCommandsAt } from "../archive/restore_command/restore_command.ts";
import { type Log, usageError } from "../base/errors.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { CommitRange } from "../decode/decode_options.ts";
import { Pipeline } from "../run/pipeline.ts";
import { openMirror } from "../backup/open_catalog.ts";
import { FileSource } from "../sources/file_source.ts";
import { type Lsn, maxLsn, minLsn } from "../wal/lsn.ts";
import { requireSameCluster } from "../wal/page.ts";
import type { CopiedSource } from "./copy/copy_source.ts";
import type { Evidence, EvidenceInput } from "./evidence.ts";
import { endOfSpan, endsWithin, gapWarning, rangeInGap, startsAfter } from "./gaps.ts";
import { beyondLimit, rangeWithin, type Reach, reachBack, reportLimit } from "./reach_back.ts";
import { hasStart, type Wanted } from "./rewind/redo_point.ts";
import { walEndsEarly } from "./rewind/rewind.ts";
import { LAST_LSN, spansOf, type WalSpan } from "./wal_span.ts";

export interface EvidenceRequest {
  /** With `source`, it may name no input. */
  readonly input: EvidenceInput;
  readonly source?: string;
  readonly copyDir?: string;
  /** A path. It may be left out with `source`. */
  readonly catalog?: string;
  readonly database?: string | number;
  readonly moneyDigits?: number;
  readonly range: CommitRange;
  /** If only these transactions are wanted, no earlier WAL is read than they need. */
  readonly xids?: readonly number[];
  /** Whether a range with no start starts at `catalog`, if the WAL goes on from there. */
  readonly startsAtCatalog?: boolean;
  /** Whether to give what there is of the range, in parts, where an error would otherwise be due. */
  readonly acceptsParts?: boolean;
  readonly log: Log;
}

/** The database is as it was asked for: the catalog may name it, or the WAL may go on to create it. */
export type Gathered = Omit<Evidence, "database"> & { readonly database?: string | number };

/** A span of WAL with a catalog in it. */
interface Part {
  readonly plan: FilePlan;
  readonly span: WalSpan;
  /** The span before it, which a gap parts from it. */
  readonly previous?: WalSpan;
  /** Each loads a catalog. The latest comes first. */
  readonly catalogs: (() => Promise<Mirror>)[];
  /** Where the server's history leaves the span's timeline. */
  readonly forkLsn?: Lsn;
}

/** Gives one result, or with `acceptsParts` one for each span of WAL, in order. */
export async function* gatherEvidence(request: EvidenceRequest): AsyncGenerator<Gathered, void> {
  const { source, catalog } = request;
  if (source === undefined) return yield await withCatalog(request, catalog!);
  const { inputs } = request.input;
  if (inputs.length > 0 && streamAmong(inputs) !== undefined) {
    throw usageError("A pipe cannot be joined with --source", "Name an archive, or no input");
  }
  const { copySource, databaseOn } = await import("./copy/copy_source.ts");
  const copied = await copySource(source, { ...request, needsCatalog: catalog === undefined });
  const database = typeof request.database === "number"
    ? request.database
    : await databaseOn(source, request.database);
  const timeline = request.input.timeline ?? copied.timelines.at(-1)!.timeline;
  const archives = await findWal(inputs, copied.systemId);
  await warnOfFoldersWithoutWal(archives, request.log.warn);
  await leadCommandsUpTo(archives, copied.folder);
  const input = {
    ...request.input,
    inputs: [...archives, copied.folder],
    timeline,
    siblings: false,
  };
  const joined = { ...request, input, database, startsAtCatalog: false };
  const isUpToNow = !copied.isStandby && timeline === copied.timelines.at(-1)!.timeline;
  if (catalog !== undefined) return yield { ...await withCatalog(joined, catalog), isUpToNow };
  for await (const part of fromParts(joined, await partsOf(joined, copied))) {
    yield { ...part, isUpToNow: isUpToNow && !part.today };
  }
}

/** A restore command is to give the WAL before the copy's, all of which the server has archived. */
async function leadCommandsUpTo(inputs: readonly string[], copy: string): Promise<void> {
  if (!inputs.some(restoreCommandAt)) return;
  const { cluster, files: [{ lsn, timeline }] } = await planRun([copy]) as FilePlan;
  startCommandsAt(inputs, { cluster, lsn, timeline });
}

/** The spans of the input that have one of the copy's catalogs, in order. */
async function partsOf(request: EvidenceRequest, copied: CopiedSource): Promise<Part[]> {
  const { input } = request;
  const parts: Part[] = [];
  const serversPlan = await planFiles(input);
  for (const kept of copied.catalogs) {
    let plan = serversPlan;
    let forkLsn: Lsn | undefined;
    // The segment in which a timeline ends is read from the next one's file, unless that was missed.
    if (!spanWith(spansOf(plan, input), kept.lsn - 1n)) {
      plan = await planFiles({ ...input, timeline: kept.timeline });
      forkLsn = copied.timelines.find(({ timeline }) => timeline > kept.timeline)?.fromLsn;
    }
    const spans = spansOf(plan, input);
    const span = spanWith(spans, kept.lsn - 1n);
    if (!span) continue;
    const load = (): Promise<Mirror> => loadCatalog(request, kept.path);
    const same = parts.find((part) => part.span.startLsn === span.startLsn);
    const catalogs = [load, ...same?.catalogs ?? []];
    if (same) parts.pop();
    parts.push({ plan, span, previous: spans[spans.indexOf(span) - 1], catalogs, forkLsn });
  }
  if (parts.length === 0) {
    throw usageError(
      `The source's catalog is not on the way to timeline ${input.timeline}`,
      "Leave out --timeline, or pass --catalog with one from that timeline",
    );
  }
  return parts;
}

async function withCatalog(given: EvidenceRequest, path: string): Promise<Gathered> {
  const catalog = await loadCatalog(given, path);
  const inputs = await findWal(given.input.inputs, catalog.cluster.systemId);
  const request = { ...given, input: { ...given.input, inputs } };
  const { input, range, database } = request;
  const asGiven = { input, catalog, range, database };
  // A pipe can be read only once, and a database that the catalog lacks has no commit before it.
  if (streamAmong(input.inputs) !== undefined || catalog.database === undefined) return asGiven;
  const plan = await planFiles(input, { catalog, endLsn: range.endLsn });
  const spans = spansOf(plan, input);
  if (!plan.cluster) return asGiven;
  requireSameCluster(catalog.cluster, plan.cluster, "the catalog", { lsn: plan.files[0].lsn });
  const { lsn, isSingle } = plan.files.at(-1)!;
  const isAllEarlier = (range.endLsn ?? catalog.lsn) < catalog.lsn ||
    (isSingle !== false && lsn + BigInt(plan.cluster.segmentBytes) <= catalog.lsn);
  if (request.startsAtCatalog && !hasStart(range) && !isAllEarlier) return asGiven;
  const lastLsn = catalog.previousLsn ?? catalog.lsn;
  if (spans.at(-1)!.endLsn <= lastLsn) throw walEndsEarly(catalog);
  const span = spanWith(spans, lastLsn);
  if (!span) return asGiven;
  const previous = spans[spans.indexOf(span) - 1];
  return await fromPart(request, {
    plan,
    span,
    previous,
    catalogs: [() => Promise.resolve(catalog)],
  });
}

async function* fromParts(request: EvidenceRequest, parts: Part[]): AsyncGenerator<Gathered, void> {
  const wanted = { ...request.range, xids: request.xids };
  const newest = parts.at(-1)!;
  const today = (): Promise<Mirror> => catalogAtEnd(newest);
  for (const [index, part] of parts.entries()) {
    const next = parts.at(index + 1);
    const end = next && await endOfSpan(part.span, part.forkLsn ?? LAST_LSN);
    if (end && startsAfter(wanted, end)) continue;
    const isLast = !end || endsWithin(wanted, end);
    if (!isLast && !request.acceptsParts) throw await rangeInGap(end, next.span);
    // A part has no commit beyond its end, and the next one's call speaks of the gap.
    const range = isLast
      ? request.range
      : { ...request.range, endLsn: undefined, endTime: undefined };
    const previous = part.previous ?? parts[index - 1]?.span;
    const gathered = await fromPart({ ...request, range }, { ...part, previous }, part.span.endLsn);
    yield next ? { ...gathered, today } : gathered;
    if (isLast) return;
  }
}

/** @param toLsn Where to stop reading the input, if not at its end. */
async function fromPart(request: EvidenceRequest, part: Part, toLsn?: Lsn): Promise<Gathered> {
  const { plan, forkLsn } = part;
  const range = { ...request.range };
  if (forkLsn !== undefined) range.endLsn = minLsn(range.endLsn ?? LAST_LSN, forkLsn - 1n);
  const reach = await reachWithAny(part, { ...rangeWithin(range, plan), xids: request.xids });
  range.startLsn = await settleStart(request, part, reach);
  // The earlier catalog would pass for that of any line which has forked off since.
  const lastFile = plan.files.at(-1)!;
  const chosen = forkLsn === undefined ? request.input.timeline : undefined;
  const bounds = { fromLsn: minLsn(reach.neededLsn, lastFile.lsn), toLsn };
  const input = { ...request.input, timeline: chosen ?? lastFile.timeline, bounds };
  const { catalog, isRewound } = reach;
  return { input, catalog, range, database: request.database, isRewound };
}

/** Returns where the range can start. Where that is later than was asked for, it says so or throws. */
async function settleStart(
  { range, xids, acceptsParts, log }: EvidenceRequest,
  { span, previous }: Part,
  { catalog, limit, reachesStart }: Reach,
): Promise<Lsn | undefined> {
  if (!limit) return range.startLsn;
  const atLimit = maxLsn(range.startLsn ?? 0n, limit.lsn);
  // A database has no commit before it was created.
  if (limit.obstacle?.kind === "created") return atLimit;
  const isAfterGap = previous !== undefined && !reachesStart;
  if (isAfterGap) {
    const end = await endOfSpan(previous, LAST_LSN);
    if (hasStart(range) && !acceptsParts) throw await rangeInGap(end, span);
    log.warn(await gapWarning(end, span));
  }
  const isAskedFor = limit.cutsRange && (hasStart(range) || xids?.length);
  if (isAskedFor && !acceptsParts) throw await beyondLimit(span, limit, !xids?.length);
  await reportLimit(span, limit, log, isAfterGap);
  if (hasStart(range) && !acceptsParts) return range.startLsn;
  return limit.lsn > catalog.lsn ? atLimit : range.startLsn;
}

/** Tries an earlier catalog where a later one cannot be taken back far enough. */
async function reachWithAny(part: Part, wanted: Wanted): Promise<Reach> {
  const { span, catalogs: [load, ...earlier] } = part;
  const catalog = await load();
  if (catalog.database === undefined) {
    return { catalog, isRewound: false, neededLsn: span.startLsn, reachesStart: true };
  }
  const reach = await reachBack(span, catalog, wanted);
  const isBlocked = (reach.limit?.obstacle?.kind ?? "created") !== "created";
  if (!isBlocked || earlier.length === 0) return reach;
  return await reachWithAny({ ...part, catalogs: earlier }, wanted);
}

/** Redoes the newest WAL on its catalog. */
async function catalogAtEnd({ span, catalogs }: Part): Promise<Mirror> {
  const catalog = await catalogs[0]();
  const files = span.files.slice(span.files.findLastIndex(({ lsn }) => lsn <= catalog.lsn));
  const plan = { cluster: span.cluster, files, before: [], after: [], extras: [] };
  const source = new FileSource(plan, {});
  const pipeline = new Pipeline({ source, mirrors: [catalog], log: { info() {}, warn() {} } });
  await pipeline.run(() => pipeline.add({ write: () => undefined, prepare: () => ({}) }));
  return catalog;
}

function loadCatalog(request: EvidenceRequest, path: string): Promise<Mirror> {
  const { database, moneyDigits, range, xids, log } = request;
  const { inputs: walPaths, timeline, siblings, onProgress } = request.input;
  const before = { lsn: range.startLsn, time: range.startTime, xids };
  const reaching = { lsn: range.endLsn, time: range.endTime };
  const need = { before, reaching, timeline, siblings, log };
  return openMirror(path, { database, shapes: true, moneyDigits, walPaths, onProgress, need });
}

async function planFiles(input: EvidenceInput, options: PlanOptions = {}): Promise<FilePlan> {
  return await planRun(input.inputs, { ...input, ...options }) as FilePlan;
}

function spanWith(spans: readonly WalSpan[], lsn: Lsn): WalSpan | undefined {
  return spans.find(({ startLsn, endLsn }) => startLsn <= lsn && lsn < endLsn);
}

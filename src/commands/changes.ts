// `walsieve changes`: a run of segments in, the text of its committed row changes out.

import { planRun, type RunPlan } from "../archive/plan.ts";
import { RunReader } from "../archive/run_reader.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { TableShape } from "../catalog/shape.ts";
import { commitsLeftOut } from "../decode/coverage.ts";
import { DdlFollower, rowsMissing } from "../decode/ddl_follower.ts";
import { type DecodeOptions, Decoder } from "../decode/decoder.ts";
import { Namesakes } from "../decode/namesakes.ts";
import { Classifier } from "../classify/classifier.ts";
import { ChoiceCheck } from "../decode/choice_check.ts";
import type { Format } from "../formats/format.ts";
import { endLsnOf, recordsUpTo } from "../wal/batch.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import { xidPrecedes } from "../wal/xid.ts";
import {
  BufferedOutput,
  type ChangeOutput,
  MIN_THREADED_BYTES,
  type OutputCounts,
} from "../destinations/lines/buffered_output.ts";
import type { InputOptions } from "./input.ts";

export interface ChangesJob extends InputOptions, Omit<DecodeOptions, "select" | "rewrites"> {
  catalog: Mirror;
  database: string | number;
  format: Format;
  /** The bytes are valid until it returns. */
  write(bytes: Uint8Array): void;
  /** Starts a thread that prints as `format` and `write` would. A long run of files uses it. */
  startThread?(): ChangeOutput;
}

export interface ChangesResult extends OutputCounts {
  /** Transactions with changes whose end is not in the WAL that was read. */
  readonly unfinished: number;
  readonly spilledBytes: number;
  /** The catalog's point, if the input has WAL from before it and no option says where to start. */
  readonly startsAtLsn?: Lsn;
}

export async function changes(job: ChangesJob): Promise<ChangesResult> {
  const { catalog, database, format, onWarning } = job;
  const catalogLsn = catalog.lsn;
  const choice = new ChoiceCheck(format, onWarning);
  choice.reportAtStart(catalog);
  const { plan, skipsEarlierWal } = await planChanges(job);
  const reader = new RunReader(plan, {
    ...job,
    // A record that starts before the WAL is before the catalog too, and the decoder speaks of those.
    onWarning: (warning) => warning.code !== "WAL_LEADING_FRAGMENT" && job.onWarning?.(warning),
  });
  // Siblings before the named files are read for what they share, and give no commits.
  const hasSiblings = plan.stream === undefined && plan.before.length > 0;
  const selects = (table: TableShape): boolean => format.selects(table);
  const decoder = new Decoder(catalog, {
    ...job,
    windowStart: hasSiblings ? reader.windowStart : undefined,
    select: selects,
    rewrites: format.wantsRewrites,
    notesSkipped: format.followsDdl,
  });
  const classifier = new Classifier({
    mirrors: [catalog],
    database,
    toleratesLoss: true,
    wantsDefinitions: format.followsDdl,
  });
  const ddl = format.followsDdl
    ? new DdlFollower({
      selects,
      namesakes: Namesakes.of(catalog, format),
      onIncomplete: (table) => onWarning?.(rowsMissing(table)),
    })
    : undefined;
  const local = new BufferedOutput(format, job.write);
  const isLong = plan.stream === undefined &&
    plan.files.length * catalog.cluster.segmentBytes >= MIN_THREADED_BYTES;
  const output: ChangeOutput = (isLong && job.startThread?.()) || local;
  const decodeAll = async (): Promise<void> => {
    const pastEnd = job.endLsn === undefined ? undefined : job.endLsn + 1n;
    let readLsn = 0n;
    for await (const whole of reader.batches()) {
      const batch = classifier.classify(recordsUpTo(whole, lowest(reader.windowEnd, pastEnd)));
      batch.definitions?.forEach((definitions) => choice.reportCommit(definitions));
      const { followed } = classifier;
      for (
        const changes of ddl?.decode(decoder, batch, followed) ?? decoder.decode(batch, followed)
      ) {
        const room = output.add(changes);
        if (room) await room;
      }
      // From a pipe, the next WAL may be a long time coming.
      if (plan.stream !== undefined) local.flush();
      readLsn = endLsnOf(whole);
      if (pastEnd !== undefined && readLsn >= pastEnd) break;
    }
    decoder.finish(classifier.followed ?? database);
    warnOfEarlyEnd(job, reader.end?.lsn ?? readLsn);
    // Only now is it known that the WAL does not create such a table either.
    choice.reportUnknown(catalog, classifier.followed!);
  };
  try {
    let counts!: OutputCounts;
    // What came before a fault is printed, and a fault in that comes first.
    await decodeAll().finally(async () => counts = await output.close());
    const startsAtLsn = skipsEarlierWal || decoder.hasEarlyCommits ? catalogLsn : undefined;
    if (startsAtLsn !== undefined && counts.transactions === 0) {
      onWarning?.(commitsLeftOut(startsAtLsn));
    }
    const { open: { countWithChanges: unfinished }, store: { spilledBytes } } = decoder;
    return { ...counts, unfinished, spilledBytes, startsAtLsn };
  } catch (error) {
    throw reader.locate(error);
  } finally {
    decoder.close();
  }
}

function warnOfEarlyEnd({ endLsn, onWarning }: ChangesJob, walEnd: Lsn): void {
  if (endLsn === undefined || walEnd >= endLsn) return;
  const message = `The WAL ends at ${formatLsn(walEnd)}, before ${formatLsn(endLsn)}`;
  onWarning?.({ code: "WAL_ENDS_EARLY", message });
}

/** WAL from before the catalog matters only for transactions that were under way when it was taken. */
async function planChanges(job: ChangesJob): Promise<{ plan: RunPlan; skipsEarlierWal?: boolean }> {
  const { catalog, startLsn, startTime } = job;
  const { runningAtSnapshot: seam } = catalog.transactions;
  const isAnyOlder = seam?.openTops.some((xid) => xidPrecedes(xid, seam.firstLinkedXid));
  const neededFrom = isAnyOlder ? 0n : seam?.openTops.length ? seam.firstLinkedLsn : catalog.lsn;
  const plan = await planRun(job.inputs, { ...job, neededFrom });
  if (plan.stream !== undefined) return { plan };
  const { files } = plan;
  const size = BigInt(catalog.cluster.segmentBytes);
  const latestStart = lowest(catalog.lsn, startLsn)!;
  let first = files.findLastIndex(({ lsn }) => lsn <= latestStart);
  // If all the WAL is from before the catalog, it is read, so that the user is told why nothing comes.
  if (first < 0 || latestStart >= files[first].lsn + size) return { plan };
  // What lies before an old gap is of no use, and the gap must not stop the run.
  const from = startTime === undefined ? neededFrom : 0n;
  for (; first > 0 && files[first].lsn > from; first--) {
    const { lsn, isSingle } = files[first - 1];
    if (isSingle !== false && lsn + size < files[first].lsn) break;
  }
  if (first === 0) return { plan };
  return {
    plan: { ...plan, before: [], files: files.slice(first) },
    skipsEarlierWal: startLsn === undefined && startTime === undefined,
  };
}

function lowest(a: Lsn | undefined, b: Lsn | undefined): Lsn | undefined {
  return a === undefined || (b !== undefined && b < a) ? b : a;
}

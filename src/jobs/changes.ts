// `walsieve changes`: a run of segments in, the text of its committed row changes out.

import { planRun, type RunPlan } from "../archive/plan.ts";
import { RunReader } from "../archive/run_reader.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { nameAt, readClassRow } from "../catalog/rows.ts";
import { CatalogOid } from "../catalog/system_catalogs.ts";
import type { StoredBatch } from "../changes/change_batch.ts";
import { commitsLeftOut } from "../changes/coverage.ts";
import { type DecodeOptions, Decoder } from "../changes/decoder.ts";
import type { WarningHandler } from "../errors.ts";
import { Classifier } from "../filter/classifier.ts";
import type { Format } from "../sinks/format.ts";
import { ByteWriter } from "../values/byte_writer.ts";
import { endLsnOf, firstRecordFrom, recordsBefore } from "../wal/batch.ts";
import { formatLsn, type Lsn } from "../wal/lsn.ts";
import { xidPrecedes } from "../wal/xact.ts";
import type { InputOptions } from "./filter.ts";

export interface ChangesJob extends InputOptions, Omit<DecodeOptions, "select" | "rewrites"> {
  catalog: Mirror;
  database: string | number;
  format: Format;
  /** The bytes are valid until it returns. */
  write(bytes: Uint8Array): void;
}

export interface ChangesResult {
  /** The transactions that gave any output. */
  transactions: number;
  bytes: number;
  firstLsn?: Lsn;
  lastLsn?: Lsn;
  /** Transactions with changes whose end is not in the WAL that was read. */
  readonly unfinished: number;
  readonly spilledBytes: number;
}

const FLUSH_BYTES = 256 * 1024;

export async function changes(job: ChangesJob): Promise<ChangesResult> {
  const { catalog, database, format } = job;
  const plan = await planChanges(job);
  const reader = new RunReader(plan, job);
  // Siblings before the named files are read for what they share, and give no commits.
  const hasSiblings = plan.stream === undefined && plan.before.length > 0;
  const decoder = new Decoder(catalog, {
    ...job,
    windowStart: hasSiblings ? reader.windowStart : undefined,
    select: (table) => format.selects(table),
    rewrites: format.wantsRewrites,
  });
  const classifier = new Classifier({ mirrors: [catalog], database, toleratesLoss: true });
  const output = new Output(job);
  let readLsn = 0n;
  try {
    for await (const whole of reader.batches()) {
      const limit = lowest(
        reader.windowEnd,
        job.endLsn === undefined ? undefined : job.endLsn + 1n,
      );
      const next = limit === undefined ? undefined : whole.positions[firstRecordFrom(whole, limit)];
      const batch = next === undefined
        ? whole
        : recordsBefore(whole, whole.startLsn + BigInt(next));
      for (const changes of decoder.decode(classifier.classify(batch), classifier.followed)) {
        output.add(changes);
      }
      // From a pipe, the next WAL may be a long time coming.
      if (plan.stream !== undefined) output.flush();
      readLsn = endLsnOf(whole);
      if (job.endLsn !== undefined && readLsn > job.endLsn) break;
    }
    decoder.finish(classifier.followed ?? database);
    if (job.endLsn !== undefined && (reader.end?.lsn ?? readLsn) < job.endLsn) {
      const message = `The WAL ends at ${formatLsn(reader.end?.lsn ?? readLsn)}, before ${
        formatLsn(job.endLsn)
      }`;
      job.onWarning?.({ code: "WAL_ENDS_EARLY", message });
    }
    output.flush();
    warnOfUnknownTables(format, catalog, classifier.followed!, job.onWarning);
    return {
      ...output.counts,
      unfinished: decoder.openCount,
      spilledBytes: decoder.store.spilledBytes,
    };
  } catch (error) {
    throw reader.locate(error);
  } finally {
    decoder.close();
    output.flush();
  }
}

/** Gathers text into large writes. If a transaction fails, what is still here of it stays here. */
class Output {
  readonly counts: Omit<ChangesResult, "unfinished" | "spilledBytes"> = {
    transactions: 0,
    bytes: 0,
  };
  readonly #job: ChangesJob;
  #out = new ByteWriter(2 * FLUSH_BYTES);
  /** How much of the buffer may be written. */
  #soundBytes = 0;
  #hasText = false;

  constructor(job: ChangesJob) {
    this.#job = job;
  }

  add(batch: StoredBatch): void {
    const out = this.#out;
    const start = out.length;
    this.#job.format.write(batch, out);
    this.#hasText = (this.#hasText && !batch.isFirst) || out.length > start;
    if (batch.isLast || out.length - this.#soundBytes >= FLUSH_BYTES) this.#soundBytes = out.length;
    if (batch.isLast && this.#hasText) {
      this.counts.transactions++;
      this.counts.firstLsn ??= batch.transaction.commitLsn;
      this.counts.lastLsn = batch.transaction.commitLsn;
    }
    if (this.#soundBytes === out.length && out.length >= FLUSH_BYTES) this.flush();
  }

  flush(): void {
    const bytes = this.#out.bytes.subarray(0, this.#soundBytes);
    this.#out.length = this.#soundBytes = 0;
    // One huge row must not keep its buffer for good.
    if (this.#out.bytes.length > 64 * FLUSH_BYTES) this.#out = new ByteWriter(2 * FLUSH_BYTES);
    this.counts.bytes += bytes.length;
    if (bytes.length > 0) this.#job.write(bytes);
  }
}

/** WAL from before the catalog matters only for transactions that were under way when it was taken. */
async function planChanges(job: ChangesJob): Promise<RunPlan> {
  const { catalog, startLsn, startTime } = job;
  const { seam } = catalog.transactions;
  const isAnyOlder = seam?.openTops.some((xid) => xidPrecedes(xid, seam.firstLinkedXid));
  const neededFrom = isAnyOlder ? 0n : seam?.openTops.length ? seam.firstLinkedLsn : catalog.lsn;
  const plan = await planRun(job.inputs, { ...job, neededFrom });
  if (plan.stream !== undefined || startTime !== undefined) return plan;
  const from = lowest(neededFrom, startLsn)!;
  const first = plan.files.findLastIndex(({ lsn }) => lsn <= from);
  // If all the WAL is from before the catalog, it is read, so that the user is told why nothing comes.
  const isReached = first >= 0 &&
    from < plan.files[first].lsn + BigInt(catalog.cluster.segmentBytes);
  if (first <= 0 || !isReached) return plan;
  job.onWarning?.(commitsLeftOut(catalog.lsn));
  return { ...plan, before: [], files: plan.files.slice(first) };
}

function warnOfUnknownTables(
  { tableLists }: Format,
  catalog: Mirror,
  database: number,
  onWarning?: WarningHandler,
): void {
  const view = catalog.view(database);
  const encoding = view.databases().find(({ oid }) => oid === database)?.encoding ?? 0;
  for (const list of tableLists.filter(({ unmatched }) => unmatched.length > 0)) {
    for (const row of view.allRows(CatalogOid.class)) {
      const { name, namespace, kind } = readClassRow(row, catalog.layout);
      const [schema] = "rpm".includes(kind) ? view.rows(CatalogOid.namespace, namespace) : [];
      if (schema) list.has({ schema: nameAt(schema, 4), name, ancestors: [], encoding });
    }
    for (const name of list.unmatched) {
      onWarning?.({ code: "TABLE_UNKNOWN", message: `No table matches "${name}"` });
    }
  }
}

function lowest(a: Lsn | undefined, b: Lsn | undefined): Lsn | undefined {
  return a === undefined || (b !== undefined && b < a) ? b : a;
}

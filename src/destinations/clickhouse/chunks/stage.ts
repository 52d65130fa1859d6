// `stream --toast clickhouse`: keeps the chosen tables' chunks in ClickHouse, and reads them back.

import { clock } from "../../../base/clock.ts";
import type { Boundary } from "../../../classify/boundaries.ts";
import type { Definitions } from "../../../classify/definitions.ts";
import type { ClassifiedBatch } from "../../../classify/classified_batch.ts";
import type { TableShape } from "../../../catalog/shape.ts";
import type { ChunkRecorder } from "../../../decode/recorder.ts";
import { ClickHouseClient, type ClientOptions } from "../client.ts";
import { ChunkCounts } from "./counts.ts";
import { chunkRecorderFor, keepsChunks } from "./events.ts";
import { ChunkReader } from "./reader.ts";
import { Reclaimer } from "./reclaimer.ts";
import { originalOf, swapsOf } from "./repack.ts";
import { ChunkSeeder } from "./seed.ts";
import { ChunkTables } from "./tables.ts";
import { ChunkWriter } from "./writer.ts";
import { ToastCounts } from "../../../toast/counts.ts";
import { Resolver } from "../../../toast/resolver.ts";
import { Window } from "../../../toast/window.ts";
import { formatLsn, type Lsn, minLsn } from "../../../wal/lsn.ts";
import type { ToastSource } from "../../../run/change_stage.ts";
import type { Progress } from "../../../run/cursor.ts";
import type { Checkpoint, Prepared, Run, Stage, StageReport } from "../../../run/stage.ts";
import { SAVED_CHANGES } from "../../../run/saved_changes.ts";
import type { ToastStatus } from "../../../run/status.ts";
import { SAVED_CHUNKS } from "../saved.ts";

export interface ChunkOptions
  extends Pick<ClientOptions, "address" | "password" | "timeoutMilliseconds"> {
  readonly windowBytes: number;
}

export interface ChunkStatus extends ToastStatus, Partial<ChunkCounts> {
  /** Requests to the chunk store that were sent again, and whether one is waiting for that. */
  readonly chunk_retries?: number;
  readonly chunk_store_failing?: boolean;
}

/** What the store needs of the destination that it serves. */
export interface ChunkOwners {
  /** A chosen table, as far as the destination has come. */
  shapeOf(oid: number): TableShape | undefined;
  /** Has a table loaded again. */
  demand(oid: number, reason: string): void;
}

const MIN_RECLAIM_GAP_MILLISECONDS = 10_000;
/** A large store is reclaimed less often, so that it takes no more than this share of the time. */
const MAX_RECLAIM_SHARE = 1 / 10;

export async function openChunks(run: Run, options: ChunkOptions): Promise<ToastSource> {
  const stage = new ChunkStage(run, options);
  run.add(stage);
  await stage.open();
  return stage;
}

export class ChunkStage implements Stage, ToastSource {
  readonly resolver: Resolver;
  readonly chunkRecorder: ChunkRecorder = chunkRecorderFor((oid) => this.#keeps(oid));
  readonly seeder: ChunkSeeder;
  readonly isReady = true;
  /** The destination sets this before any WAL is read. */
  owners!: ChunkOwners;
  readonly #run: Run;
  readonly #tables: ChunkTables;
  readonly #writer: ChunkWriter;
  readonly #reclaimer: Reclaimer;
  readonly #clients: readonly ClickHouseClient[];
  readonly #toastCounts = new ToastCounts();
  readonly #counts = new ChunkCounts();
  /** The tables that pg_repack began to copy in this run, so that every chunk of the copy was seen. */
  readonly #repacking = new Set<number>();
  #isCreated: boolean;
  #saved: Progress;
  #reclaiming: Promise<void> = Promise.resolve();
  #reclaimAt = clock.now() + MIN_RECLAIM_GAP_MILLISECONDS;
  #reclaimedLsn: Lsn = 0n;

  constructor(run: Run, options: ChunkOptions) {
    const { progress, mirror, halted, stopped, log } = run;
    const saved = SAVED_CHUNKS.in(progress);
    const store = saved?.store ?? crypto.randomUUID().slice(0, 8);
    // A run that has reached its end position is halted, and still reclaims.
    const [client, reclaiming] = this.#clients = [halted, stopped].map((signal) =>
      new ClickHouseClient({ ...options, signal, onWarning: log.warn })
    );
    this.#run = run;
    this.#saved = progress;
    this.#isCreated = saved?.isCreated ?? false;
    this.#tables = new ChunkTables(client, store);
    this.#reclaimer = new Reclaimer(new ChunkTables(reclaiming, store), this.#counts);
    const writer = this.#writer = new ChunkWriter(this.#tables, this.#counts);
    this.seeder = new ChunkSeeder(this.#tables, writer, this.#counts);
    const counts = this.#toastCounts;
    const acknowledged = (lsn: Lsn): Promise<void> => writer.acknowledged(lsn);
    this.resolver = new Resolver({
      counts,
      window: new Window(options.windowBytes, mirror.previousLsn ?? 0n),
      reader: new ChunkReader({ client, table: this.#tables.chunks, counts, acknowledged }),
      // A read waits for the insert that it needs, which is cheaper than a whole checkpoint.
      gate: { isOpenTo: () => true, mayAdmit: () => false },
      // The destination reads such a row from the source.
      toleratesMisses: true,
      keep: (commit, transaction) => writer.commit(commit, transaction.commitLsn),
    });
  }

  /** Takes the store back to the cursor, since what lies beyond may be from before a fork. */
  async open(): Promise<void> {
    if (!this.#isCreated) return;
    await this.#tables.requirePresent();
    await this.#tables.erase(`commit_lsn >= ${this.#saved.doneLsn}`);
    this.#writer.relations = await this.#tables.relations();
  }

  /**
   * The resolver stores each chunk that is written to the WAL. This handles the commits that change a
   * table's chunks without writing any: a swap of TOAST tables, and a rewrite to an empty one.
   */
  write(batch: ClassifiedBatch): undefined {
    for (const [index, definitions] of batch.definitions ?? []) {
      const commitLsn = batch.startLsn + BigInt(batch.positions[index]);
      const commit = batch.boundaries.find(({ lsn }) => lsn === commitLsn);
      if (commit && commitLsn >= this.#run.progress.doneLsn) this.#noteSwaps(commit, definitions);
    }
    for (const boundary of batch.boundaries) {
      const isNew = boundary.lsn >= this.#run.progress.doneLsn;
      if (boundary.kind === "commit" && isNew) this.#noteEmptyRewrites(boundary);
    }
  }

  prepare({ reason, doneLsn }: Checkpoint): Prepared {
    if (reason !== "commit") this.#clearAbandoned(doneLsn);
    const { store, client: { address } } = this.#tables;
    return {
      outputs: SAVED_CHUNKS.of({ store, isCreated: this.#isCreated, address }),
      sync: () => this.#writer.flush(),
      saved: (progress) => this.#noteSaved(progress, reason === "last"),
    };
  }

  async #noteSaved(progress: Progress, isLast: boolean): Promise<void> {
    this.#saved = progress;
    // The first cursor names the tables before they are made, and is saved before any WAL is read.
    if (!this.#isCreated) await this.#tables.create();
    this.#isCreated = true;
    if (this.#run.stopped.aborted) return;
    if (isLast || clock.now() >= this.#reclaimAt) this.#reclaim(horizonOf(progress));
    // Runs that each end soon would otherwise never reclaim.
    if (isLast) await this.#reclaiming;
  }

  /** What has been reclaimed cannot be brought back. */
  hasDelivered(lsn: Lsn): boolean {
    return lsn < horizonOf(this.#saved);
  }

  describe(): StageReport {
    const toast: ChunkStatus = {
      reader: "clickhouse",
      resume_safe_lsn: formatLsn(this.#saved.doneLsn),
      toast_reclaim_lsn: formatLsn(this.#reclaimedLsn),
      ...this.#toastCounts,
      ...this.#counts,
      chunk_retries: this.#clients.reduce((sum, { retries }) => sum + retries, 0),
      chunk_store_failing: this.#tables.client.isFailing,
    };
    return { status: { toast }, deliveredCount: toast.seeded_chunks };
  }

  async close(): Promise<void> {
    for (const client of this.#clients) client.close();
    await this.#reclaiming;
  }

  /** A table whose new TOAST table has chunks that the store never got is seeded and loaded again. */
  #noteSwaps({ affected }: Boundary, definitions: Definitions): void {
    const { relations } = this.#writer;
    for (const { shape, isNew } of definitions.tables.values()) {
      const original = isNew ? originalOf(shape) : undefined;
      if (original !== undefined) this.#repacking.add(original);
    }
    for (const { owner, toast, isRepack } of swapsOf(definitions, affected)) {
      // An earlier run may have been of a version that did not follow pg_repack's copies.
      const isFollowed = isRepack && (this.#repacking.delete(owner) ||
        relations.get(toast) === owner || !relations.values().some((each) => each === owner));
      if (!isFollowed) this.owners.demand(owner, "it has been given another table's files");
    }
  }

  /** A rewrite that leaves no chunk shows only as a file that was never written. */
  #noteEmptyRewrites({ affected, lsn: commitLsn }: Boundary): void {
    const { mirror, progress: { points } } = this.#run;
    for (const { oid, change, fileCreated = 0n } of affected) {
      const owner = this.#writer.relations.get(oid);
      if (!owner || change !== "rewritten" || fileCreated < points[0].lsn) continue;
      const view = mirror.view(mirror.database!);
      const relation = view.relation(oid);
      const file = relation && mirror.storage.find(view.locatorOf(relation));
      // A file gets its kind from the first record for one of its pages.
      const isEmpty = file?.createdLsn === fileCreated && file.kind === undefined;
      if (isEmpty) this.#writer.clear(oid, owner, commitLsn, commitLsn);
    }
  }

  /** Marks the TOAST tables that were dropped, or whose tables are no longer followed. */
  #clearAbandoned(doneLsn: Lsn): void {
    const { mirror, readLsn } = this.#run;
    // After a restart, the store knows of relations that the mirror has yet to meet.
    if (readLsn < doneLsn) return;
    const view = mirror.view(mirror.database!);
    for (const [relation, owner] of this.#writer.relations) {
      // Until pg_repack swaps them, the TOAST table of its copy is not yet the owner's.
      if (this.#keeps(owner) && view.relation(relation)?.kind === "t") continue;
      this.#writer.relations.delete(relation);
      this.#writer.clear(relation, owner, doneLsn, 0n);
    }
  }

  #keeps(oid: number): boolean {
    const shape = this.owners.shapeOf(oid);
    return shape !== undefined && keepsChunks(shape);
  }

  #reclaim(horizonLsn: Lsn): void {
    if (horizonLsn <= this.#reclaimedLsn) return;
    this.#reclaimAt = Infinity;
    this.#reclaiming = this.#reclaiming.then(async () => {
      const start = clock.now();
      await this.#reclaimer.reclaim(horizonLsn);
      const cost = clock.now() - start;
      this.#reclaimedLsn = horizonLsn;
      this.#reclaimAt = start + Math.max(MIN_RECLAIM_GAP_MILLISECONDS, cost / MAX_RECLAIM_SHARE);
    }).catch((error) => {
      // The next run takes up a step that a stop has cut short.
      if (!this.#run.stopped.aborted) this.#run.fail(error);
    });
  }
}

/**
 * Before this, history is final. A restart goes back to the cursor. A fork can take the cursor itself
 * back, but never past a commit that was delivered.
 */
function horizonOf(progress: Progress): Lsn {
  const changes = SAVED_CHANGES.in(progress);
  const deliveredLsn = changes?.lastCommitLsn === undefined ? 0n : changes.lastCommitLsn + 1n;
  return minLsn(progress.doneLsn, deliveredLsn);
}

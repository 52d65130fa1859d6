// The stage that builds, feeds and runs the shadow.
//
// The shadow gets WAL only once a saved cursor says so. The cursor therefore always knows how far the
// shadow can be, whether that matters for a fork or for the TOAST values that it must not yet lose.

import { type History, timelinesBefore } from "../../archive/timelines.ts";
import type { KeepOptions } from "../../catalog/data_catalogs.ts";
import { WalsieveError } from "../../base/errors.ts";
import { keepOptionsOf, type KeptFiles, requireSameKept } from "../../classify/kept_files.ts";
import { RewriteStream } from "../../sieve/rewrite_stream.ts";
import { type ClassifiedBatch, RecordClass } from "../../classify/classified_batch.ts";
import { pause, Reminder, unlessAborted } from "../../base/waiting.ts";
import { beginBootstrap, type Bootstrap } from "./bootstrap.ts";
import type { ServerSettings } from "./configuration.ts";
import type { CopyResult } from "./copy_files.ts";
import type { Fence } from "./fence.ts";
import { FolderCopies } from "./folder_copies.ts";
import { highestLimits, type Limits, readParameterChange } from "./limits.ts";
import { purge } from "./purge.ts";
import { REBUILD_SHADOW } from "./remedies.ts";
import { MAX_BACKLOG_BYTES, Shadow, stopLeftovers } from "./shadow.ts";
import { relayUrl, walsenderUrl } from "./sockets.ts";
import { resolveSettings } from "../../pg/settings.ts";
import { endLsnOf } from "../../wal/batch.ts";
import { formatLsn, type Lsn, maxLsn, minLsn } from "../../wal/lsn.ts";
import { RecordReader } from "../../wal/record.ts";
import { rmidOf } from "../../wal/record_header.ts";
import { Rmgr } from "../../wal/rmgr.ts";
import { segmentStart } from "../../wal/segment_name.ts";
import { CopyGate } from "./copy_gate.ts";
import { Branch } from "../../run/branch.ts";
import type { Progress } from "../../run/cursor.ts";
import type { Job } from "../../run/job.ts";
import { SAVED_CHANGES } from "../../run/saved_changes.ts";
import {
  type Checkpoint,
  Halted,
  type Prepared,
  type Readiness,
  type Run,
  serverOf,
  type Stage,
  type StageNeeds,
  type StageReport,
  stateOf,
} from "../../run/stage.ts";
import { type Host, hostChecks, type HostOptions, prepareHost } from "./host.ts";
import { ShadowLogin } from "./login.ts";
import type { ShadowStatus } from "./monitor.ts";
import { SAVED_SHADOW, SAVED_TOAST, type ShadowOutput } from "./saved.ts";

export interface ShadowStageOptions extends Host {
  readonly keeps: KeepOptions;
  /** With a fence, the shadow has the followed database's TOAST too. */
  readonly fence?: Fence;
  /** Gives settings to add to the server's, once its folder exists. */
  readonly configure?: () => Promise<ServerSettings>;
}

export function shadowJob(options: HostOptions): Job {
  return {
    command: "shadow",
    fixed: {},
    decodesRows: false,
    isDisposable: true,
    serverChecks: (state) => hostChecks(options, state),
    async open(run) {
      const host = await prepareHost(options, stateOf(run), run.mirror.cluster.major);
      const stage = new ShadowStage(run, { ...host, keeps: options });
      run.add(stage);
      await stage.open();
    },
  };
}

export class ShadowStage implements Stage {
  readonly #kept: KeptFiles;
  /** Whether an earlier run got so far that this one may end before the shadow is up. */
  readonly #wasSetUp: boolean;
  /** During a bootstrap, where the shadow's WAL starts. */
  startLsn: Lsn | undefined;
  shadow: Shadow | undefined;
  /** Set once it is open. */
  login!: ShadowLogin;
  readonly #run: Run;
  readonly #options: ShadowStageOptions;
  readonly #rewriting = new Branch(
    new RewriteStream({ lendsBuffers: true }),
    (bytes, batch) => this.shadow!.store.write(batch.startLsn, bytes),
  );
  readonly #record = new RecordReader();
  readonly #reminder = new Reminder();
  #source = { user: "", database: "" };
  #gate: CopyGate | undefined;
  #bootstrap: Bootstrap | undefined;
  #copy: CopyResult | undefined;
  /** As the last checkpoint put it. */
  #output: ShadowOutput | undefined;
  /** The highest settings that the WAL has asked for. */
  #limits: Limits | undefined;
  #isConsistent = false;

  constructor(run: Run, options: ShadowStageOptions) {
    this.#run = run;
    this.#options = options;
    const keeps = keepOptionsOf(options.keeps);
    const saved = SAVED_SHADOW.in(run.progress);
    requireSameKept(saved?.keeps, keeps, stateOf(run).path, REBUILD_SHADOW);
    // Version 0.1.0 sent the shadow statistics and large objects. They can be purged once it has a
    // restartpoint past the last WAL that that version released.
    const isOld = saved !== undefined && saved.keeps === undefined;
    this.#output = isOld ? { ...saved, keeps, purgeAfterLsn: saved.releasedLsn } : saved;
    this.#kept = { ...keeps, keepToast: options.fence && run.mirror.database };
    const wasConsistent = saved !== undefined && saved.releasedLsn > saved.consistentLsn;
    this.#wasSetUp = options.fence ? SAVED_CHANGES.in(run.progress) !== undefined : wasConsistent;
  }

  get needs(): StageNeeds {
    return { startLsn: this.startLsn, kept: this.#kept, checkpointMilliseconds: 200 };
  }

  /** Starts the shadow that there is, even if the source is down, or starts to build one. */
  async open(): Promise<void> {
    const { log, mirror, progress } = this.#run;
    const { conninfo } = serverOf(this.#run);
    const { account, fence } = this.#options;
    const folder = stateOf(this.#run).shadowPath;
    this.#source = await resolveSettings(conninfo);
    this.login = new ShadowLogin(mirror, folder, this.#source.user);
    if (this.#output) {
      await stopLeftovers(folder);
      await fence?.resume(this.#output.releasedLsn, this.#output.consistentLsn);
      await this.#openShadow(this.#output, { timelines: progress.timelines, files: new Map() });
      return await this.#startServer();
    }
    log.info("bootstrap", "Copying the shadow's files");
    const beginning = beginBootstrap({
      conninfo,
      folder,
      account,
      mirror,
      kept: this.#kept,
      onWarning: log.warn,
      onProgress: log.progress,
    });
    const bootstrap = this.#bootstrap = await unlessAborted(beginning, this.#run.halted);
    if (!bootstrap) throw new Halted();
    this.startLsn = segmentStart(bootstrap.startLsn, mirror.cluster.segmentBytes);
    if (fence) fence.backupLsn = bootstrap.startLsn;
    bootstrap.copied.then((copy) => {
      this.#copy = copy;
      this.#run.requestCheckpoint();
    }, this.#run.fail);
  }

  /** Whether it has been seen to take queries, with its files in agreement. */
  get isReady(): boolean {
    const { shadow } = this;
    return this.#isConsistent ||= this.#output !== undefined &&
      shadow!.replayedLsn > this.#output.consistentLsn && shadow!.server?.state === "ready";
  }

  get readiness(): Readiness {
    if (this.isReady) return "ready";
    return this.#wasSetUp ? "starting" : "setting up";
  }

  async write(batch: ClassifiedBatch): Promise<void> {
    const { progress, source: { history } } = this.#run;
    const end = endLsnOf(batch);
    const { startLsn = 0n } = this;
    this.#options.fence?.take(batch);
    if (end <= startLsn) return;
    const historyTo = (lsn: Lsn) => ({
      ...history,
      timelines: timelinesBefore(history.timelines, lsn),
    });
    const { store, server } = this.shadow ??
      await this.#openShadow({ startLsn, releasedLsn: startLsn }, historyTo(startLsn + 1n));
    if (end > store.writtenLsn) {
      this.#gate!.take(batch);
      await this.#rewriting.write(batch);
      const next = history.timelines[store.history.timelines.length];
      if (next && next.fromLsn < end) await store.follow(historyTo(end));
      if (this.#noteLimits(batch)) await server?.require(this.#limits!);
    }
    if (this.#bootstrap && end >= maxLsn(this.#bootstrap.startLsn, progress.doneLsn)) {
      this.#bootstrap.proceed();
    }
    await this.#waitForReplay();
  }

  async prepare({ doneLsn, reason }: Checkpoint): Promise<Prepared> {
    const { shadow } = this;
    this.login.noteNames();
    if (!this.#output && reason === "periodic") await this.#finishBootstrap();
    if (!this.#output || !shadow) return {};
    if (reason === "periodic") await this.#purgeIfDue(shadow, this.#output);
    const { store } = shadow;
    const { fence } = this.#options;
    const limit = minLsn(store.writtenLsn, fence?.limit(doneLsn, store.writtenLsn) ?? doneLsn);
    const releasedLsn = maxLsn(this.#output.releasedLsn, limit);
    fence?.noteRelease(releasedLsn);
    if (this.isReady && shadow.server!.state === "ready") this.#reminder.postpone();
    else this.#remind("Waiting for the shadow to come up");
    this.#output = { ...this.#output, releasedLsn, copies: this.#gate!.copies.upTo(releasedLsn) };
    return {
      outputs: SAVED_SHADOW.of(this.#output),
      sync: async () => {
        await store.sync();
        await fence?.manifests.write(store, releasedLsn);
      },
      saved: (progress) => this.#release(shadow, releasedLsn, progress),
    };
  }

  hasDelivered(lsn: Lsn): boolean {
    return (this.#output?.releasedLsn ?? 0n) > lsn;
  }

  describe(): StageReport {
    return { status: { shadow: this.#status() } };
  }

  async close(): Promise<void> {
    this.#gate?.close();
    await this.#bootstrap?.close();
    await this.shadow?.close();
  }

  #status(): ShadowStatus {
    const { shadow } = this;
    if (!shadow?.server) return { state: "copying" };
    const { server, store, sockets, replayedLsn } = shadow;
    const { user, database } = this.#source;
    return {
      state: this.isReady ? server.state : "starting",
      url: relayUrl(sockets, user, database),
      walsender_url: walsenderUrl(sockets, user, database),
      pid: server.pid,
      restarts: server.restarts,
      released_lsn: formatLsn(store.releasedLsn),
      replay_lsn: replayedLsn > 0n ? formatLsn(replayedLsn) : undefined,
      archive_bytes: store.archiveBytes,
      staged_bytes: store.stagedBytes,
      staged_segments: store.stagedSegments,
    };
  }

  /** Gives the shadow the WAL that a saved cursor allows it. */
  async #release(shadow: Shadow, releasedLsn: Lsn, progress: Progress): Promise<void> {
    const { fence } = this.#options;
    const { doneLsn } = progress;
    fence?.noteSaved(doneLsn, SAVED_TOAST.in(progress)?.reclaimLsn ?? 0n);
    shadow.store.release(releasedLsn);
    await shadow.store.publish(fence?.manifests.safeLsn(doneLsn) ?? releasedLsn);
    fence?.manifests.forgetPublished(shadow.store);
    shadow.prune();
  }

  async #openShadow(
    { startLsn, releasedLsn, copies }: Omit<ShadowOutput, "consistentLsn">,
    history: History,
  ): Promise<Shadow> {
    const { mirror: { cluster }, log } = this.#run;
    const folder = stateOf(this.#run).shadowPath;
    const { programs, account, configure } = this.#options;
    // WAL that was stored but not released is made again, so nothing of it needs to be trusted.
    const position = { startLsn, releasedLsn, writtenLsn: releasedLsn };
    const shadow = this.shadow = await Shadow.open({
      folder,
      cluster,
      history,
      programs,
      account,
      ...position,
      settings: await configure?.(),
      superusers: () => this.login.superusers(),
      onRestart: (reason) =>
        log.warn({ code: "SHADOW_RESTART", message: `Restarting the shadow: ${reason}` }),
      onCancel: (pid) =>
        log.warn({
          code: "SHADOW_QUERY_CANCELLED",
          message: `Cancelled the query of process ${pid} on the shadow: it waited for a lock ` +
            "while replay waited for a reader. Run it again",
        }),
      onFailure: this.#run.fail,
    });
    this.#gate = new CopyGate({
      shadow,
      copies: new FolderCopies(this.#bootstrap?.startLsn ?? releasedLsn, copies),
      connect: (server) => this.login.connect(server),
      onWarning: log.warn,
      onFailure: this.#run.fail,
    });
    return shadow;
  }

  /** Starts the server, once the backup is whole and its WAL has shown that it can be replayed. */
  async #finishBootstrap(): Promise<void> {
    const changeLsn = this.#gate?.copies.firstChangeLsn;
    if (changeLsn !== undefined && (!this.#copy || changeLsn < this.#copy.end.lsn)) {
      throw copiedDuringBackup(changeLsn);
    }
    if (!this.#copy || this.shadow!.store.writtenLsn < this.#copy.end.lsn) return;
    const { end, bytes } = this.#copy;
    const { mirror, log } = this.#run;
    const startLsn = this.startLsn!;
    // Files were left out by what the mirror knew, and it may be past the backup's end.
    const consistentLsn = maxLsn(end.lsn - 1n, mirror.previousLsn ?? 0n);
    await this.#startServer();
    const keeps = keepOptionsOf(this.#kept);
    this.#output = { startLsn, releasedLsn: startLsn, consistentLsn, keeps };
    log.info("bootstrapped", `Copied ${Math.ceil(bytes / 2 ** 20)} MB; starting the shadow`);
  }

  /** Removes what version 0.1.0 gave the shadow, once replay can no longer write to those files. */
  async #purgeIfDue({ server }: Shadow, { purgeAfterLsn, ...output }: ShadowOutput): Promise<void> {
    if (purgeAfterLsn === undefined || !server || server.redoLsn() < purgeAfterLsn) return;
    const { mirror, progress, readLsn, log } = this.#run;
    // The purge finds files through the mirror. So wait until the mirror has caught up with the
    // shadow, and until no copy or move of a database is pending.
    if (readLsn < progress.doneLsn || !this.#gate!.copies.isEmpty) return;
    const { account } = this.#options;
    await server.whileStopped(
      "it has row values from an earlier version, which are removed once",
      () => purge({ folder: stateOf(this.#run).shadowPath, account, mirror, kept: this.#kept }),
    );
    this.#output = output;
    log.info("purged", "Removed the row values that an earlier version gave the shadow");
  }

  async #startServer(): Promise<void> {
    const server = this.shadow!.makeServer();
    if (this.#limits) await server.require(this.#limits);
    server.start();
  }

  /** Returns whether the source has been restarted with other settings that a standby must match. */
  #noteLimits(batch: ClassifiedBatch): boolean {
    const { classes } = batch;
    const before = this.#limits;
    for (let index = -1; (index = classes.indexOf(RecordClass.special, index + 1)) >= 0;) {
      if (rmidOf(batch, index) !== Rmgr.xlog) continue;
      const limits = readParameterChange(this.#record.load(batch).read(index));
      if (limits) this.#limits = highestLimits(limits, this.#limits ?? limits);
    }
    return this.#limits !== before;
  }

  /** A slow shadow slows the reader, and the source's slot keeps the rest. */
  async #waitForReplay(): Promise<void> {
    const { halted } = this.#run;
    const shadow = this.shadow!;
    while ((shadow.backlogBytes > MAX_BACKLOG_BYTES || this.#gate!.isFull) && !halted.aborted) {
      this.#remind("Waiting for the shadow to catch up");
      await pause(100, halted);
      shadow.prune();
    }
  }

  #remind(message: string): void {
    if (!this.#reminder.take()) return;
    const { replayedLsn, store } = this.shadow!;
    const [replayed, released] = [replayedLsn, store.releasedLsn].map(formatLsn);
    this.#run.log.info(
      "waiting",
      `${message}: it has replayed to ${replayed} of ${released}`,
    );
  }
}

/** Replay would copy the folder as the backup has it, and that may be as it was after the change. */
function copiedDuringBackup(lsn: Lsn): WalsieveError {
  return new WalsieveError(
    "SHADOW_SETUP",
    "A database was moved, or copied with STRATEGY file_copy and then changed, while the shadow's " +
      "files were being copied",
    "Run walsieve again",
    { lsn },
  );
}

// `stream --toast shadow`: joins the shadow, its fence and a reader into a resolver for the changes.

import { clock } from "../../../base/clock.ts";
import { WalsieveError } from "../../../base/errors.ts";
import type { ServerSettings } from "../configuration.ts";
import { Fence } from "../fence.ts";
import { makeSharedFolder, publishForAccount } from "../ownership.ts";
import { toastBytes } from "../toast_size.ts";
import { requireComplete } from "./completeness.ts";
import { ToastCounts } from "../../../toast/counts.ts";
import { readModule } from "../module/module_file.ts";
import { ModuleDialect } from "../module/module_dialect.ts";
import { Pool } from "./pool.ts";
import { Renderer } from "./renderer.ts";
import { Resolver } from "../../../toast/resolver.ts";
import { ShadowReader } from "./shadow_reader.ts";
import { SqlDialect } from "./sql_dialect.ts";
import { Window } from "../../../toast/window.ts";
import { formatLsn } from "../../../wal/lsn.ts";
import type { Progress } from "../../../run/cursor.ts";
import {
  type Prepared,
  type Readiness,
  type Run,
  type Stage,
  type StageReport,
  stateOf,
} from "../../../run/stage.ts";
import { hostChecks, type HostOptions, prepareHost } from "../host.ts";
import { requireLogin } from "../login.ts";
import { ShadowStage } from "../stage.ts";
import { SAVED_CHANGES } from "../../../run/saved_changes.ts";
import type { ToastStore, ToastStoreOptions } from "../../plugin.ts";
import type { ShadowToastStatus } from "../monitor.ts";
import { SAVED_SHADOW, SAVED_TOAST } from "../saved.ts";

type ReaderName = "sql" | "module";

export interface ToastFlags extends HostOptions {
  /** The default is the one that the state was last used with, or else `sql`. */
  readonly toastReader?: ReaderName;
  readonly toastModule?: string;
}

const MEASURE_MILLISECONDS = 30_000;

export function configureToast(flags: ToastFlags, options: ToastStoreOptions): ToastStore {
  const { toastReader, toastModule, pgBin } = flags;
  return {
    name: "shadow",
    forgetsAtCursor: true,
    serverChecks: (state) => [
      ...hostChecks(flags, state),
      (major) => toastReader === "module" && readModule(toastModule, major, pgBin),
      (_major, sql) => sql && requireLogin(sql),
    ],
    printsAnyType: (progress) => (toastReader ?? SAVED_TOAST.in(progress)?.reader) === "module",
    open: (run) => openToast(run, flags, options),
  };
}

async function openToast(
  run: Run,
  flags: ToastFlags,
  options: ToastStoreOptions,
): Promise<ToastStage> {
  const { mirror: { cluster, previousLsn = 0n }, progress } = run;
  const state = stateOf(run);
  const saved = SAVED_TOAST.in(progress);
  const stored = SAVED_SHADOW.in(progress);
  const reader = flags.toastReader ?? saved?.reader ?? "sql";
  if (reader === "sql" && stored && stored.releasedLsn > progress.doneLsn) {
    throw new WalsieveError(
      "STATE_INVALID",
      "The shadow has run ahead of the cursor, as only the module reader allows",
      "Run once more with --toast-reader module and stop it with SIGTERM, then change the reader",
      { file: state.path },
    );
  }
  const module = reader === "module"
    ? await readModule(flags.toastModule, cluster.major, flags.pgBin)
    : undefined;
  const host = await prepareHost(flags, state, cluster.major);
  const folder = state.shadowPath;
  const reclaimLsn = saved?.reclaimLsn ?? 0n;
  const fence = new Fence({ folder, cluster, runsAhead: !!module, previousLsn, reclaimLsn });
  const configure = async (): Promise<ServerSettings> => {
    if (!module) return {};
    await makeSharedFolder(`${folder}/config`, host.account);
    await publishForAccount(`${folder}/config/walsieve.so`, module, host.account);
    // The server loads it from inside its data folder, and the user's path would need quoting twice.
    return { shared_preload_libraries: "../config/walsieve.so" };
  };
  const shadow = new ShadowStage(run, { ...host, keeps: flags, fence, configure });
  run.add(shadow);
  await shadow.open();
  const stage = new ToastStage(run, shadow, fence, { ...options, reader });
  run.add(stage);
  return stage;
}

class ToastStage implements Stage {
  readonly resolver: Resolver;
  readonly renderer: Renderer | undefined;
  /** Whether the shadow has been found fit to read from. */
  isReady = false;
  readonly #run: Run;
  readonly #shadow: ShadowStage;
  readonly #fence: Fence;
  readonly #reader: ReaderName;
  readonly #pool: Pool;
  readonly #counts = new ToastCounts();
  readonly #wasSetUp: boolean;
  #saved: Progress;
  #isChecking = false;
  #size = { bytes: undefined as number | undefined, dueAt: 0 };

  constructor(
    run: Run,
    shadow: ShadowStage,
    fence: Fence,
    options: ToastStoreOptions & { reader: ReaderName },
  ) {
    const { mirror, log } = run;
    const counts = this.#counts;
    const dialect = options.reader === "module" ? new ModuleDialect() : new SqlDialect();
    this.#run = run;
    this.#shadow = shadow;
    this.#fence = fence;
    this.#reader = options.reader;
    this.#saved = run.progress;
    this.#wasSetUp = SAVED_CHANGES.in(run.progress) !== undefined;
    const pool = this.#pool = new Pool({
      dialect,
      counts,
      connect: () => shadow.login.connect(shadow.shadow!.server!),
      progress: () => shadow.shadow?.replayedLsn ?? 0n,
      isBehind: () => shadow.shadow!.isBehind,
      onWait: (message) => log.info("waiting", message),
    });
    const renders = options.reader === "module" && !options.unknownAsHex;
    this.renderer = renders ? new Renderer(mirror.cluster.major, pool, dialect, counts) : undefined;
    this.resolver = new Resolver({
      counts,
      window: new Window(options.windowBytes, mirror.previousLsn ?? 0n),
      reader: new ShadowReader(pool, dialect, counts, () => fence.barrierLsn),
      renderer: this.renderer,
      gate: {
        isOpenTo: (lsn) => lsn < fence.releasedLsn,
        mayAdmit: (lsn) => fence.admit(lsn),
      },
    });
  }

  get readiness(): Readiness {
    if (this.isReady) return "ready";
    return this.#wasSetUp ? "starting" : "setting up";
  }

  prepare(): Prepared {
    // While WAL is read again, the mirror may lack a name that the shadow has.
    const knowsNames = this.#run.readLsn >= this.#run.progress.doneLsn;
    if (knowsNames && this.#shadow.isReady && !this.#isChecking) {
      this.#isChecking = true;
      const data = `${stateOf(this.#run).shadowPath}/data`;
      this.#pool.run(this.#fence.barrierLsn, (connection) => requireComplete(connection, data))
        .then(() => this.isReady = true, this.#run.fail);
    }
    return {
      outputs: SAVED_TOAST.of({ reader: this.#reader, reclaimLsn: this.#fence.reclaimLsn }),
      saved: (progress) => this.#noteSaved(progress),
    };
  }

  describe(): StageReport {
    const toast: ShadowToastStatus = {
      reader: this.#reader,
      resume_safe_lsn: formatLsn(this.#saved.doneLsn),
      toast_reclaim_lsn: formatLsn(SAVED_TOAST.in(this.#saved)?.reclaimLsn ?? 0n),
      stored_bytes: this.#size.bytes,
      ...this.#counts,
      ...this.#fence.counts,
      fence_pending_bytes: this.#shadow.shadow?.heldBytes ?? 0,
    };
    return { status: { toast } };
  }

  close(): Promise<void> {
    return this.#pool.close();
  }

  #noteSaved(progress: Progress): void {
    this.#saved = progress;
    if (!this.isReady || clock.now() < this.#size.dueAt) return;
    this.#size.dueAt = Infinity;
    toastBytes(stateOf(this.#run).shadowPath, this.#run.mirror).then((bytes) => {
      this.#size = { bytes, dueAt: clock.now() + MEASURE_MILLISECONDS };
    }, this.#run.fail);
  }
}

// `stream --toast shadow`: joins the shadow, its fence and a reader into a resolver for the changes.

import { WalsieveError } from "../../../base/errors.ts";
import { pendingFailure } from "../../../base/waiting.ts";
import type { Settings } from "../configuration.ts";
import { Fence } from "../fence.ts";
import { makeSharedFolder, publishForAccount } from "../ownership.ts";
import { toastBytes } from "../toast_size.ts";
import type { Connection } from "../../../pg/connection.ts";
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
import type { Flow, Settlement, Stage } from "../../../run/job.ts";
import { hostChecks, type HostOptions, prepareHost } from "../host.ts";
import { requireLogin } from "../login.ts";
import { ShadowStage } from "../stage.ts";
import type { StateFolder } from "../../../run/state_folder.ts";
import type { Status } from "../../../run/status.ts";

export type ReaderName = "sql" | "module";

export interface ToastOptions extends HostOptions {
  /** The default is the one that the state was last used with, or else `sql`. */
  readonly reader?: ReaderName;
  readonly modulePath?: string;
  readonly windowBytes: number;
  readonly unknownAsHex?: boolean;
}

const MEASURE_MILLISECONDS = 30_000;

export function toastChecks(
  options: ToastOptions,
  state: StateFolder,
): ((major: number, sql?: Connection) => unknown)[] {
  return [
    ...hostChecks(options, state),
    (major) => options.reader === "module" && readModule(options.modulePath, major, options.pgBin),
    (_major, sql) => sql && requireLogin(sql),
  ];
}

/** Adds the shadow's stage and this one, which must both come before that of the changes. */
export async function openToast(
  flow: Flow,
  options: ToastOptions,
  add: (stage: Stage) => void,
): Promise<ToastStage> {
  const { mirror: { cluster, previousLsn = 0n }, progress, state } = flow;
  const { toast: saved, shadow: stored } = progress.outputs;
  const reader = options.reader ?? saved?.reader ?? "sql";
  if (reader === "sql" && stored && stored.releasedLsn > progress.doneLsn) {
    throw new WalsieveError(
      "STATE_INVALID",
      "The shadow has run ahead of the cursor, as only the module reader allows",
      "Run once more with --toast-reader module and stop it with SIGTERM, then change the reader",
      { file: state.path },
    );
  }
  const module = reader === "module"
    ? await readModule(options.modulePath, cluster.major, options.pgBin)
    : undefined;
  const host = await prepareHost(options, state, cluster.major);
  const folder = state.shadowPath;
  const reclaimLsn = saved?.reclaimLsn ?? 0n;
  const fence = new Fence({ folder, cluster, runsAhead: !!module, previousLsn, reclaimLsn });
  const configure = async (): Promise<Settings> => {
    if (!module) return {};
    await makeSharedFolder(`${folder}/config`, host.account);
    await publishForAccount(`${folder}/config/walsieve.so`, module, host.account);
    // The server loads it from inside its data folder, and the user's path would need quoting twice.
    return { shared_preload_libraries: "../config/walsieve.so" };
  };
  const shadow = new ShadowStage(flow, { ...host, keeps: options, fence, configure });
  add(shadow);
  await shadow.open();
  const stage = new ToastStage(flow, shadow, fence, { ...options, reader });
  add(stage);
  return stage;
}

export class ToastStage implements Stage {
  readonly resolver: Resolver;
  readonly renderer: Renderer | undefined;
  readonly #failure = pendingFailure();
  readonly failed = this.#failure.promise;
  /** Whether the shadow has been found fit to read from. */
  isReady = false;
  readonly #flow: Flow;
  readonly #shadow: ShadowStage;
  readonly #fence: Fence;
  readonly #reader: ReaderName;
  readonly #pool: Pool;
  readonly #counts = new ToastCounts();
  #saved: Progress;
  #isChecking = false;
  #size = { bytes: undefined as number | undefined, dueAt: 0 };

  constructor(
    flow: Flow,
    shadow: ShadowStage,
    fence: Fence,
    options: ToastOptions & { reader: ReaderName },
  ) {
    const { mirror, options: { log } } = flow;
    const counts = this.#counts;
    const dialect = options.reader === "module" ? new ModuleDialect() : new SqlDialect();
    this.#flow = flow;
    this.#shadow = shadow;
    this.#fence = fence;
    this.#reader = options.reader;
    this.#saved = flow.progress;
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

  get isSetUp(): boolean {
    return this.#flow.progress.outputs.changes !== undefined || this.isReady;
  }

  take(): undefined {}

  settle(): Settlement {
    // While WAL is read again, the mirror may lack a name that the shadow has.
    const knowsNames = this.#flow.readLsn >= this.#flow.progress.doneLsn;
    if (knowsNames && this.#shadow.isReady && !this.#isChecking) {
      this.#isChecking = true;
      const data = `${this.#flow.state.shadowPath}/data`;
      this.#pool.run(this.#fence.barrierLsn, (connection) => requireComplete(connection, data))
        .then(() => this.isReady = true, this.#failure.reject);
    }
    return { outputs: { toast: { reader: this.#reader, reclaimLsn: this.#fence.reclaimLsn } } };
  }

  saved(progress: Progress): void {
    this.#saved = progress;
    if (!this.isReady || performance.now() < this.#size.dueAt) return;
    this.#size.dueAt = Infinity;
    toastBytes(this.#flow.state.shadowPath, this.#flow.mirror).then((bytes) => {
      this.#size = { bytes, dueAt: performance.now() + MEASURE_MILLISECONDS };
    }, this.#failure.reject);
  }

  hasDelivered(): boolean {
    return false;
  }

  describe(): Partial<Status> {
    const { doneLsn, outputs } = this.#saved;
    return {
      toast: {
        reader: this.#reader,
        resume_safe_lsn: formatLsn(doneLsn),
        toast_reclaim_lsn: formatLsn(outputs.toast?.reclaimLsn ?? 0n),
        stored_bytes: this.#size.bytes,
        ...this.#counts,
        ...this.#fence.counts,
        fence_pending_bytes: this.#shadow.shadow?.heldBytes ?? 0,
      },
    };
  }

  close(): Promise<void> {
    return this.#pool.close();
  }
}

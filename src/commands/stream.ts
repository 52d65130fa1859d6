// `walsieve stream`. The shadow, the chunk store and ClickHouse are loaded only for a run that uses them.

import { resolve } from "node:path";
import type { Mirror } from "../catalog/mirror.ts";
import { standbyRefused } from "../load/load_session.ts";
import { unlessAborted } from "../base/waiting.ts";
import { refreshMonetary } from "../seed/learn_monetary.ts";
import { ChoiceCheck } from "../decode/choice_check.ts";
import type { Destination, Selection } from "../run/destination.ts";
import type { Connection } from "../pg/connection.ts";
import type { Needs } from "../pg/preflight.ts";
import { type Lsn, maxLsn } from "../wal/lsn.ts";
import { type ChangeOptions, ChangeStage } from "../run/change_stage.ts";
import type { ChunkOptions } from "../destinations/clickhouse/chunks/stage.ts";
import type { ClickHouseOptions } from "../destinations/clickhouse/plugin.ts";
import type { Progress, RestartPoint } from "../run/cursor.ts";
import type { Flow, Job, Stage } from "../run/job.ts";
import type { LineDestination } from "../destinations/lines/destination.ts";
import {
  type LineStageOptions,
  openLineStages,
  requireFile,
} from "../destinations/lines/plugin.ts";
import { isRewind, noEarlierRun, startPointFor } from "../destinations/lines/start_position.ts";
import type { StateFolder } from "../run/state_folder.ts";
import type { ToastOptions } from "../destinations/shadow/toast/stage.ts";
import { requireAllWereChosen } from "../run/unsaved_choice.ts";

/** The options that the state remembers. */
export interface OptionMemory {
  /** Whether the state has saved any. */
  readonly hasSaved: boolean;
  /** Whether neither this run nor the saved options say which tables are chosen. */
  readonly isChoiceUnknown: boolean;
  /** Logs those that apply without having been given. */
  report(): void;
  /** Saves this run's in the state folder, and logs what has changed. */
  save(folder: string): Promise<void>;
}

type CommonOptions = Omit<ChangeOptions, "selection"> & { readonly remembered?: OptionMemory };
export type StreamOptions = CommonOptions & LineStageOptions;
export type SinkStreamOptions = CommonOptions & { clickhouse: ClickHouseOptions };

export class StreamJob implements Job {
  readonly command = "stream";
  readonly fixed: Job["fixed"];
  readonly needs = { isLogical: true, senders: 2 };
  readonly #options: StreamOptions | SinkStreamOptions;
  readonly #toast: ToastOptions | undefined;
  readonly #chunks: ChunkOptions | undefined;
  #flow: Flow | undefined;
  /** The lines on standard output. A file needs none of this, since it is compared with what it holds. */
  #piped: LineDestination | undefined;
  /** `--startpos` at first. When the run starts again, as after a fork, what follows its printed lines. */
  #startLsn: Lsn | undefined;
  /** Whether `--startpos` lies among lines that count as delivered. */
  isRewinding = false;

  /** @param toast With this, unchanged values are read from a shadow or from a chunk store. */
  constructor(options: StreamOptions | SinkStreamOptions, toast?: ToastOptions | ChunkOptions) {
    const isSink = "clickhouse" in options;
    this.#options = isSink ? options : { ...options, file: options.file && resolve(options.file) };
    this.#startLsn = isSink ? undefined : options.startLsn;
    if (toast && "address" in toast) this.#chunks = toast;
    else this.#toast = toast;
    this.fixed = {
      clickhouse: isSink && `.../${options.clickhouse.address.database}`,
      toast: this.#chunks ? "clickhouse" : toast ? "shadow" : "disabled",
    };
  }

  async reach(signal: AbortSignal): Promise<void> {
    if (!("clickhouse" in this.#options)) return;
    const { reachClickHouse } = await import("../destinations/clickhouse/plugin.ts");
    await reachClickHouse(this.#options.clickhouse, signal);
  }

  async vet(mirror: Mirror): Promise<void> {
    const options = this.#options;
    const choice = "clickhouse" in options ? options.clickhouse.choices : options.format;
    new ChoiceCheck(choice).reportAll(mirror);
    if (!("clickhouse" in this.#options)) return;
    const { vetTables } = await import("../destinations/clickhouse/plugin.ts");
    vetTables(mirror, this.#options.clickhouse);
  }

  async checks(state: StateFolder): Promise<Needs["checks"]> {
    const isPrimary = (_major: number, sql?: Connection): void => {
      if ((this.#options.load || this.#chunks) && sql?.isStandby) throw standbyRefused();
    };
    const options = this.#options;
    const isWritable = async (): Promise<void> => {
      if (!("clickhouse" in options)) await requireFile(options);
    };
    if (this.#startLsn !== undefined) throw noEarlierRun();
    const { remembered } = options;
    remembered?.report();
    // A first run can be killed long before its first checkpoint.
    if (remembered && !remembered.hasSaved) await remembered.save(state.path);
    if (this.#chunks) {
      const { requireToastAccess } = await import("../destinations/clickhouse/chunks/seed.ts");
      return [isPrimary, isWritable, (_major, sql) => sql && requireToastAccess(sql)];
    }
    if (!this.#toast) return [isPrimary, isWritable];
    const { toastChecks } = await import("../destinations/shadow/toast/stage.ts");
    return [isPrimary, isWritable, ...toastChecks(this.#toast, state)];
  }

  startPoint(progress: Progress): RestartPoint {
    const printedLsn = this.#piped?.resumeLsn;
    if (printedLsn !== undefined) this.#startLsn = maxLsn(this.#startLsn ?? 0n, printedLsn);
    if (this.#startLsn === undefined) return progress.points[0];
    this.isRewinding = isRewind(progress, this.#startLsn);
    return startPointFor(progress, this.#startLsn, this.#toast === undefined);
  }

  async open(flow: Flow, add: (stage: Stage) => void): Promise<void> {
    const options = this.#options;
    this.#flow = flow;
    options.remembered?.report();
    await unlessAborted(refreshMonetary(flow.options.conninfo, flow.mirror), flow.halted);
    const chunks = this.#chunks &&
      await (await import("../destinations/clickhouse/chunks/stage.ts")).openChunks(
        flow,
        this.#chunks,
        add,
      );
    const toast = this.#toast &&
      await (await import("../destinations/shadow/toast/stage.ts")).openToast(
        flow,
        this.#toast,
        add,
      );
    const openChanges = (selection: Selection, destination: Destination): ChangeStage => {
      const load = chunks?.seeding(options.load) ?? options.load;
      const rewindLsn = this.isRewinding ? this.#startLsn : undefined;
      const changeOptions = { ...options, selection, load, startLsn: undefined, rewindLsn };
      const stage = new ChangeStage(flow, changeOptions, destination, toast ?? chunks);
      if (chunks) chunks.ledger = stage.ledger!;
      return stage;
    };
    if ("clickhouse" in options) {
      const { openClickHouse } = await import("../destinations/clickhouse/plugin.ts");
      const awaitsLoad = (oid: number): boolean => chunks?.ledger.joined.has(oid) ?? false;
      const destination = openClickHouse(flow, options.clickhouse, options, awaitsLoad);
      const stage = openChanges(options.clickhouse.choices, destination);
      add(stage);
      await this.#guardChoice(flow, options.clickhouse.choices);
      await stage.open();
    } else {
      // Only this thread can have values rendered.
      const startThread = toast?.renderer ? undefined : options.startThread;
      const lineOptions = { ...options, startThread, startLsn: this.#startLsn };
      const lines = await openLineStages(flow, lineOptions, {
        add,
        openChanges: (lines) => openChanges(options.format, lines),
        hasShadow: toast !== undefined,
      });
      if (options.file === undefined) this.#piped = lines;
      await this.#guardChoice(flow, options.format);
    }
    if (options.remembered) add(optionsStage(options.remembered, flow.state.path));
  }

  /** Asks for a checkpoint, which opens the file again if it has been moved away. */
  reopen(): void {
    this.#flow?.wake();
  }

  async #guardChoice(flow: Flow, selection: Selection): Promise<void> {
    if (this.#options.remembered?.isChoiceUnknown) await requireAllWereChosen(flow, selection);
  }
}

/**
 * Saves the options in the run's first checkpoint, and must be the last stage. By then the source has
 * answered and every other stage has accepted the run, but no WAL has been taken and no load has begun.
 */
function optionsStage(remembered: OptionMemory, folder: string): Stage {
  let isSaved = false;
  return {
    isReady: true,
    mayBlock: true,
    classifying: { toleratesLoss: true },
    take: () => undefined,
    async settle() {
      if (!isSaved) await remembered.save(folder);
      isSaved = true;
      return { outputs: {} };
    },
    hasDelivered: () => false,
    describe: () => ({}),
    close: () => {},
  };
}

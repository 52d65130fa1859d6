// `walsieve stream`. The shadow, the chunk store and ClickHouse are loaded only for a run that uses them.

import { resolve } from "node:path";
import type { Mirror } from "../catalog/mirror.ts";
import { standbyRefused } from "../load/load_session.ts";
import type { Connection } from "../source/connection.ts";
import type { Needs } from "../source/preflight.ts";
import { type ChangeOptions, ChangeStage } from "./change_stage.ts";
import type { ChunkOptions } from "./chunk_stage.ts";
import type { ClickHouseOptions } from "./clickhouse_sink.ts";
import type { Flow, Job, Stage } from "./job.ts";
import { LineDestination, type LineOptions } from "./line_destination.ts";
import { LineFile } from "./line_file.ts";
import type { StateFolder } from "./state_folder.ts";
import type { ToastOptions } from "./toast_stage.ts";

export type StreamOptions = Omit<ChangeOptions, "selection"> & LineOptions;
export type SinkStreamOptions = Omit<ChangeOptions, "selection"> & {
  clickhouse: ClickHouseOptions;
};

export class StreamJob implements Job {
  readonly command = "stream";
  readonly fixed: Job["fixed"];
  readonly needs = { isLogical: true, senders: 2 };
  readonly #options: StreamOptions | SinkStreamOptions;
  readonly #toast: ToastOptions | undefined;
  readonly #chunks: ChunkOptions | undefined;
  #lines: LineDestination | undefined;

  /** @param toast With this, unchanged values are read from a shadow or from a chunk store. */
  constructor(options: StreamOptions | SinkStreamOptions, toast?: ToastOptions | ChunkOptions) {
    const isSink = "clickhouse" in options;
    this.#options = isSink ? options : { ...options, file: options.file && resolve(options.file) };
    if (toast && "address" in toast) this.#chunks = toast;
    else this.#toast = toast;
    this.fixed = {
      clickhouse: isSink && `.../${options.clickhouse.address.database}`,
      toast: this.#chunks ? "clickhouse" : toast ? "shadow" : "disabled",
    };
  }

  async reach(signal: AbortSignal): Promise<void> {
    if (!("clickhouse" in this.#options)) return;
    const { reachClickHouse } = await import("./clickhouse_sink.ts");
    await reachClickHouse(this.#options.clickhouse, signal);
  }

  async vet(mirror: Mirror): Promise<void> {
    if (!("clickhouse" in this.#options)) return;
    const { vetTables } = await import("./clickhouse_sink.ts");
    vetTables(mirror, this.#options.clickhouse);
  }

  async checks(state: StateFolder): Promise<Needs["checks"]> {
    const isPrimary = (_major: number, sql?: Connection): void => {
      if ((this.#options.load || this.#chunks) && sql?.isStandby) throw standbyRefused();
    };
    const { file } = "clickhouse" in this.#options ? { file: undefined } : this.#options;
    const isWritable = async (): Promise<void> => {
      if (file !== undefined) (await LineFile.open(file, () => {})).close();
    };
    if (this.#chunks) {
      const { requireToastAccess } = await import("../toast/chunks/seed.ts");
      return [isPrimary, isWritable, (_major, sql) => sql && requireToastAccess(sql)];
    }
    if (!this.#toast) return [isPrimary, isWritable];
    const { toastChecks } = await import("./toast_stage.ts");
    return [isPrimary, isWritable, ...toastChecks(this.#toast, state)];
  }

  async open(flow: Flow, add: (stage: Stage) => void): Promise<void> {
    const chunks = this.#chunks &&
      await (await import("./chunk_stage.ts")).openChunks(flow, this.#chunks, add);
    const options = this.#options;
    const toast = this.#toast &&
      await (await import("./toast_stage.ts")).openToast(flow, this.#toast, add);
    const awaitsLoad = (oid: number): boolean => chunks?.ledger.joined.has(oid) ?? false;
    const [selection, destination] = "clickhouse" in options
      ? [
        options.clickhouse.choices,
        (await import("./clickhouse_sink.ts")).openClickHouse(
          flow,
          options.clickhouse,
          options,
          awaitsLoad,
        ),
      ]
      : [
        options.format,
        this.#lines = new LineDestination(flow, {
          ...options,
          // Only this thread can have values rendered.
          startThread: toast?.renderer ? undefined : options.startThread,
        }),
      ];
    const load = chunks?.seeding(options.load) ?? options.load;
    const stage = new ChangeStage(
      flow,
      { ...options, selection, load },
      destination,
      toast ?? chunks,
    );
    if (chunks) chunks.ledger = stage.ledger!;
    add(stage);
    await stage.open();
  }

  /** The file has been moved away, and lines are to go to a new one of its name. */
  reopen(): void {
    this.#lines?.reopen();
  }
}

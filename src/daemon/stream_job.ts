// `walsieve stream`.

import { resolve } from "node:path";
import { standbyRefused } from "../load/load_session.ts";
import type { Connection } from "../source/connection.ts";
import { requireToastAccess } from "../toast/chunks/seed.ts";
import { type ChangeOptions, ChangeStage } from "./change_stage.ts";
import { type ChunkOptions, openChunks } from "./chunk_stage.ts";
import type { Flow, Job, Stage } from "./job.ts";
import { LineDestination, type LineOptions } from "./line_destination.ts";
import type { StateFolder } from "./state_folder.ts";
import { openToast, toastChecks, type ToastOptions } from "./toast_stage.ts";

export type StreamOptions = Omit<ChangeOptions, "selection"> & LineOptions;

export class StreamJob implements Job {
  readonly command = "stream";
  readonly fixed: Job["fixed"];
  readonly needs = { isLogical: true, senders: 2 };
  readonly #options: StreamOptions;
  readonly #toast: ToastOptions | undefined;
  readonly #chunks: ChunkOptions | undefined;
  #lines: LineDestination | undefined;

  /** @param toast With this, unchanged values are read from a shadow or from a chunk store. */
  constructor(options: StreamOptions, toast?: ToastOptions | ChunkOptions) {
    this.#options = { ...options, file: options.file && resolve(options.file) };
    if (toast && "address" in toast) this.#chunks = toast;
    else this.#toast = toast;
    this.fixed = { toast: this.#chunks ? "clickhouse" : toast ? "shadow" : "disabled" };
  }

  checks(state: StateFolder): ReturnType<typeof toastChecks> {
    const isPrimary = (_major: number, sql?: Connection): void => {
      if ((this.#options.load || this.#chunks) && sql?.isStandby) throw standbyRefused();
    };
    if (this.#chunks) return [isPrimary, (_major, sql) => sql && requireToastAccess(sql)];
    return [isPrimary, ...this.#toast ? toastChecks(this.#toast, state) : []];
  }

  async open(flow: Flow, add: (stage: Stage) => void): Promise<void> {
    const chunks = this.#chunks && await openChunks(flow, this.#chunks, add);
    const options = {
      ...this.#options,
      load: chunks?.seeding(this.#options.load) ?? this.#options.load,
    };
    const toast = this.#toast && await openToast(flow, this.#toast, add);
    // Only this thread can have values rendered.
    const startThread = toast?.renderer ? undefined : options.startThread;
    const lines = this.#lines = new LineDestination(flow, { ...options, startThread });
    const stage = new ChangeStage(
      flow,
      { ...options, selection: options.format },
      lines,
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

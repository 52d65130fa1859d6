// `walsieve stream`.

import { resolve } from "node:path";
import { type ChangeOptions, ChangeStage } from "./change_stage.ts";
import type { Flow, Job, Stage } from "./job.ts";
import type { StateFolder } from "./state_folder.ts";
import { openToast, toastChecks, type ToastOptions } from "./toast_stage.ts";

export class StreamJob implements Job {
  readonly command = "stream";
  readonly fixed: Job["fixed"];
  readonly needs = { isLogical: true, senders: 2 };
  readonly #options: ChangeOptions;
  readonly #toast: ToastOptions | undefined;
  #stage: ChangeStage | undefined;

  /** @param toast With this, unchanged values are read from a shadow. */
  constructor(options: ChangeOptions, toast?: ToastOptions) {
    this.#options = { ...options, file: options.file && resolve(options.file) };
    this.#toast = toast;
    this.fixed = { toast: toast ? "shadow" : "disabled" };
  }

  checks(state: StateFolder): ReturnType<typeof toastChecks> {
    return this.#toast ? toastChecks(this.#toast, state) : [];
  }

  async open(flow: Flow, add: (stage: Stage) => void): Promise<void> {
    const toast = this.#toast && await openToast(flow, this.#toast, add);
    add(this.#stage = new ChangeStage(flow, this.#options, toast));
  }

  /** The file has been moved away, and lines are to go to a new one of its name. */
  reopen(): void {
    this.#stage?.reopen();
  }
}

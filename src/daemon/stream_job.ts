// `walsieve stream`.

import { resolve } from "node:path";
import { type ChangeOptions, ChangeStage } from "./change_stage.ts";
import type { Flow, Job, Stage } from "./job.ts";

export class StreamJob implements Job {
  readonly command = "stream";
  readonly fixed = { toast: "disabled" };
  readonly needs = { isLogical: true, senders: 2 };
  readonly #options: ChangeOptions;
  #stage: ChangeStage | undefined;

  constructor(options: ChangeOptions) {
    this.#options = { ...options, file: options.file && resolve(options.file) };
  }

  open(flow: Flow, add: (stage: Stage) => void): Promise<void> {
    add(this.#stage = new ChangeStage(flow, this.#options));
    return Promise.resolve();
  }

  /** The file has been moved away, and lines are to go to a new one of its name. */
  reopen(): void {
    this.#stage?.reopen();
  }
}

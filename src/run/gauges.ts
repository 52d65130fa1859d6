// Reads the status of a running pipeline: its phase, its lag, and for how long it has been stalled.

import { clock } from "../base/clock.ts";
import { formatLsn, type Lsn, maxLsn } from "../wal/lsn.ts";
import type { Checkpointer } from "./checkpointer.ts";
import { backlogOf, deliveredLsn } from "./health.ts";
import type { Monitor } from "./monitor.ts";
import type { Pipeline } from "./pipeline.ts";
import type { Status } from "./status.ts";

export class Gauges {
  readonly #run: Pipeline;
  readonly #checkpointer: Checkpointer;
  readonly #monitors: readonly Monitor[];
  /** Where a destination with a backlog was last seen to be, and since when. */
  #backlog: { lsn: Lsn | undefined; since: number } = { lsn: undefined, since: 0 };

  constructor(run: Pipeline, checkpointer: Checkpointer, monitors: readonly Monitor[]) {
    this.#run = run;
    this.#checkpointer = checkpointer;
    this.#monitors = monitors;
  }

  describe(): Partial<Status> {
    const { source, stages, stall, readLsn, progress } = this.#run;
    const { state, lag, isCaughtUp, hasAnnounced } = this.#checkpointer;
    const report = source.describe();
    const own: Partial<Status> = Object.assign(
      {},
      ...stages.map((stage) => stage.describe?.().status),
    );
    const { doneLsn } = state.cursor?.progress ?? progress;
    const delivered = deliveredLsn(doneLsn, own, this.#monitors);
    const behindSeconds = lag.seconds(delivered);
    const silent = report.unansweredMilliseconds ?? 0;
    const stalled = Math.max(stall.milliseconds, this.#backlogMilliseconds(own), silent);
    const phase = hasAnnounced ? "running" : "waiting";
    const sourceLsn = maxLsn(source.endLsn, readLsn);
    return {
      phase: report.state === "connecting" ? "connecting" : phase,
      source_lsn: report.connectionCount > 0 ? formatLsn(sourceLsn) : undefined,
      read_lsn: formatLsn(readLsn),
      reconnects: Math.max(0, report.connectionCount - 1),
      restart_point_lost: report.isRestartLost,
      missing_file: report.missingFile,
      ...own,
      lag_seconds: isCaughtUp && delivered >= readLsn ? 0 : behindSeconds,
      stalled_seconds: Math.floor(stalled / 1000),
      source_silent_seconds: Math.floor(silent / 1000),
    };
  }

  /** Checkpoints go on while a destination applies nothing, until its backlog is full. */
  #backlogMilliseconds(status: Partial<Status>): number {
    const lsn = backlogOf(status, this.#monitors)?.lsn;
    const now = clock.now();
    if (lsn === undefined || lsn !== this.#backlog.lsn) this.#backlog = { lsn, since: now };
    return now - this.#backlog.since;
  }
}

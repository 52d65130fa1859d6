// The figures of a run that no single stage knows: its lag, and for how long it has been stalled.

import type { Lsn } from "../wal/lsn.ts";
import { countDelivered, deliveredLsn, replayBehind } from "./health.ts";
import type { Stage } from "./job.ts";
import { LagClock } from "./lag_clock.ts";
import type { Consumer } from "../destinations/lines/printer.ts";
import { StallClock } from "./stall_clock.ts";
import type { Status } from "./status.ts";

/** A stage that writes to standard output. */
export interface OutputStage extends Stage {
  /** The program that reads it, if it is a pipe or a socket. */
  readonly consumer?: Consumer;
}

export class Gauges {
  readonly lag = new LagClock();
  readonly stall = new StallClock({
    delivered: () => countDelivered(this.#describeStages()),
    consumedBytes: () => this.#consumedBytes(),
  });
  readonly #stages: readonly OutputStage[];
  /** Where the shadow's replay was last seen to be behind, and since when. */
  #replay: { lsn: Lsn | undefined; since: number } = { lsn: undefined, since: 0 };

  /** @param stages The run adds to this list as it opens them. */
  constructor(stages: readonly OutputStage[]) {
    this.#stages = stages;
  }

  /** @param caughtUpLsn The end of the WAL that has been read, if the source has no more. */
  describe(durableLsn: Lsn, caughtUpLsn: Lsn | undefined): Partial<Status> {
    const status = this.#describeStages();
    const delivered = deliveredLsn(durableLsn, status.shadow);
    const behindSeconds = this.lag.seconds(delivered);
    const stalled = Math.max(this.stall.milliseconds, this.#replayStalledMilliseconds(status));
    return {
      ...status,
      lag_seconds: caughtUpLsn !== undefined && delivered >= caughtUpLsn ? 0 : behindSeconds,
      stalled_seconds: Math.floor(stalled / 1000),
    };
  }

  #consumedBytes(): number {
    const consumer = this.#stages.find((stage) => stage.consumer)?.consumer;
    try {
      return consumer?.readBytes() ?? 0;
    } catch {
      // The consumer has gone, which the next write or checkpoint reports.
      return 0;
    }
  }

  #describeStages(): Partial<Status> {
    return Object.assign({}, ...this.#stages.map((stage) => stage.describe()));
  }

  /** Checkpoints go on while a shadow's replay is blocked, until its backlog is full. */
  #replayStalledMilliseconds({ shadow }: Partial<Status>): number {
    const lsn = replayBehind(shadow);
    const now = performance.now();
    if (lsn === undefined || lsn !== this.#replay.lsn) this.#replay = { lsn, since: now };
    return now - this.#replay.since;
  }
}

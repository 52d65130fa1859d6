// A destination that is slow, stalls, fails, and loses what it has not synced.

import type { ChangeEvent } from "../../src/decode/events.ts";
import type { Changes, Output } from "../../src/destinations/plugin.ts";
import type { Destination } from "../../src/run/destination.ts";
import { SAVED_CHANGES } from "../../src/run/saved_changes.ts";
import type { Checkpoint, Run } from "../../src/run/stage.ts";
import type { ClassifiedBatch } from "../../src/classify/classified_batch.ts";
import { formatLsn, type Lsn } from "../../src/wal/lsn.ts";
import type { Commit } from "./fixture.ts";
import type { World } from "./world.ts";

export class DestinationFault extends Error {}

/** What outlasts a run: the commits as they came, with any repeats. */
export class SimulatedOutput implements Output {
  readonly selection = {
    tableLists: [],
    wantsRewrites: false,
    followsDdl: true,
    selects: ({ name }) => new TextDecoder().decode(name) === "t",
  };
  readonly commits: (Commit & { commitLsn: Lsn })[] = [];
  /** How many of them are durable. */
  syncedCount = 0;
  /** That of the latest run. */
  destination: SimulatedDestination | undefined;
  /** Is told of each commit, and of the end of the one before it in this run, or else the cursor's LSN. */
  onCommit = (_commit: Commit, _previousLsn: Lsn) => {};

  constructor(readonly world: World) {}

  async open(run: Run, { attach }: Changes) {
    const destination = this.destination = new SimulatedDestination(this, run);
    run.add(destination.stage);
    await attach(destination);
  }

  loseUnsynced() {
    const unsynced = this.commits.length - this.syncedCount;
    const lost = this.world.random.below(unsynced + 1);
    this.commits.length -= lost;
    if (lost > 0) this.world.note("commits lost", lost);
  }
}

class SimulatedDestination implements Destination {
  readonly delivered = { transactions: 0, bytes: 0, lastLsn: undefined as Lsn | undefined };
  hasFailed = false;
  /** Comes before the change stage, to learn each batch and to ask for maintenance as a load does. */
  readonly stage = {
    write: (batch: ClassifiedBatch) => void (this.#batch = batch),
    prepare: () => ({ maintenance: this.#world.strikes(30) ? () => this.#maintain() : undefined }),
  };
  readonly #output: SimulatedOutput;
  readonly #world: World;
  readonly #run: Run;
  #batch!: ClassifiedBatch;
  #previousLsn: Lsn;
  #isClosed = false;

  constructor(output: SimulatedOutput, run: Run) {
    this.#output = output;
    this.#world = output.world;
    this.#run = run;
    this.#previousLsn = run.progress.doneLsn;
    this.delivered.lastLsn = SAVED_CHANGES.in(run.progress)?.lastCommitLsn;
  }

  async write(event: ChangeEvent) {
    if (event.kind !== "rows") return;
    const { xid, commitLsn, endLsn } = event.transaction;
    const changes = [...event].map(describe);
    if (changes.length === 0) return;
    await this.#wait();
    // A TOAST store asks for such a checkpoint when it has to let old values go.
    if (this.#world.random.chance(15)) await this.#run.checkpointBefore(this.#batch, commitLsn);
    this.#world.step();
    if (this.#isClosed) return;
    this.#world.note("commit", `${xid} at ${formatLsn(commitLsn)}`);
    this.#output.onCommit({ xid, endLsn, changes }, this.#previousLsn);
    this.#previousLsn = endLsn;
    // After a fault it accepts all and keeps nothing, so that only the driver can prevent a loss.
    if (this.hasFailed) return;
    this.#output.commits.push({ xid, commitLsn, endLsn, changes });
    this.delivered.transactions++;
    this.delivered.bytes += changes.length;
    this.delivered.lastLsn = commitLsn;
    if (this.#world.strikes(100)) this.#run.requestCheckpoint();
    if (this.#world.strikes(30)) this.#failLater();
  }

  async prepare({ reason }: Checkpoint) {
    const output = this.#output;
    const isAfterFault = this.hasFailed;
    const count = output.commits.length;
    this.#world.note(`${reason} checkpoint`);
    await this.#wait();
    return {
      outputs: { simulation: { isAfterFault } },
      isExclusive: this.#world.random.chance(20),
      sync: async () => {
        await this.#wait();
        // As with fsync, only the sync that the fault has spoilt reports it.
        if (isAfterFault) return;
        if (this.hasFailed) throw new DestinationFault();
        output.syncedCount = Math.max(output.syncedCount, count);
      },
    };
  }

  hasDelivered(lsn: Lsn) {
    return Promise.resolve(this.#output.commits.some(({ commitLsn }) => commitLsn >= lsn));
  }

  close() {
    this.#isClosed = true;
    return Promise.resolve();
  }

  async #maintain() {
    this.#world.note("maintenance");
    await this.#world.sleep(this.#world.latency(3000));
  }

  async #wait() {
    const world = this.#world;
    const stalls = world.strikes(25);
    if (stalls) world.note("stall");
    await world.sleep(stalls ? world.random.below(20_000) : world.latency(400));
    world.step();
    if (this.hasFailed || this.#isClosed || !world.strikes(6)) return;
    this.#fail("destination fault");
    throw new DestinationFault();
  }

  #failLater() {
    this.#world.after(this.#world.random.below(500), () => {
      if (this.hasFailed || this.#isClosed || !this.#world.isHostile) return;
      this.#fail("background fault");
      this.#run.fail(new DestinationFault());
    });
  }

  #fail(kind: string) {
    this.#world.note(kind);
    this.hasFailed = true;
    this.#output.loseUnsynced();
  }
}

/** A change as the fixture has it. */
function describe({ action, row, old }) {
  const values = [...row ?? old].map(([name, value]) => `${name}:${value}`);
  return `${action.toUpperCase()}: ${values.join(" ")}`;
}

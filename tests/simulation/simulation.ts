// Runs the real daemon again and again in a simulated world, and checks the checkpoint protocol's
// invariants at each of its effects. All chance comes from the seed.

import { isDeepStrictEqual } from "node:util";
import { WalsieveError } from "../../src/base/errors.ts";
import { openChanges } from "../../src/commands/change_wiring.ts";
import type { Progress } from "../../src/run/cursor.ts";
import { Daemon } from "../../src/run/daemon.ts";
import { SAVED_CHANGES } from "../../src/run/saved_changes.ts";
import { cursorIn } from "../../src/run/state_folder.ts";
import type { SavedPosition } from "../../src/sources/source.ts";
import { formatLsn, type Lsn, minLsn } from "../../src/wal/lsn.ts";
import { makeServerFolder } from "../../tools/scratch.ts";
import { DestinationFault, SimulatedOutput } from "./destination.ts";
import { SimulatedDisk } from "./disk.ts";
import { type Commit, PRIMARY, type Recording, SNAPSHOT } from "./fixture.ts";
import { SimulatedServer } from "./source.ts";
import type { World } from "./world.ts";

const MAX_RUN_MILLISECONDS = 300_000;
/** Longer than any stall of the destination. */
const LINGER_MILLISECONDS = 45_000;

/** Throws at the first broken invariant. The world's trace says what led there. */
export async function simulate(world: World) {
  const folder = makeServerFolder("simulation-");
  try {
    Deno.writeFileSync(`${folder}/snapshot`, SNAPSHOT);
    Deno.mkdirSync(`${folder}/state`);
    using disk = new SimulatedDisk(world, `${folder}/state`);
    await new Simulation(world, disk, new SimulatedServer(world, `${folder}/snapshot`)).run();
  } finally {
    Deno.removeSync(folder, { recursive: true });
  }
}

class Simulation {
  readonly #world: World;
  readonly #disk: SimulatedDisk;
  readonly #server: SimulatedServer;
  readonly #output: SimulatedOutput;
  /** The commits after this are owed. A first run waits for older transactions before it owes any. */
  #startLsn: Lsn | undefined;
  #hasReturned = false;
  #isRefused = false;

  constructor(world: World, disk: SimulatedDisk, server: SimulatedServer) {
    this.#world = world;
    this.#disk = disk;
    this.#server = server;
    this.#output = new SimulatedOutput(world);
    this.#output.onCommit = (commit, previousLsn) => {
      this.#checkCommit(commit, previousLsn);
      this.#mayFailTogether(commit);
    };
    disk.onCursor = (progress, previous) => this.#checkCursor(progress, previous);
    disk.onCreate = () => world.check(!this.#hasReturned, "A run that has returned saves nothing");
    server.onConfirm = (saved) => this.#checkConfirmation(saved);
  }

  async run() {
    const [world, server] = [this.#world, this.#server];
    while (!server.isFinished && !this.#isRefused) {
      const ends = [undefined, undefined, undefined, "now", server.endLsn] as const;
      await this.#runOnce(world.random.pick(ends));
      if (world.random.chance(40)) this.#cutPower();
      await world.runFor(world.latency(3000));
    }
    world.isHostile = false;
    if (!this.#isRefused) await this.#runOnce("now");
    if (!this.#isRefused) {
      this.#cutPower();
      const arrived = new Map(this.#output.commits.map((commit) => [commit.endLsn, commit]));
      const owed = this.#owed(server.recording, server.endLsn);
      const isWhole = arrived.size === owed.length &&
        [...arrived.values()].every((commit, index) => isSame(commit, owed[index]));
      world.check(this.#startLsn && isWhole, "In the end every commit has arrived, in order");
    }
    await world.runFor(0);
  }

  /** One process, which ends by itself, is asked to stop, or is killed. */
  async #runOnce(endLsn: Lsn | "now" | undefined) {
    const world = this.#world;
    const stop = new AbortController();
    world.note("start", endLsn ?? "");
    world.isAlive = true;
    this.#hasReturned = false;
    if (world.isHostile) {
      world.after(world.random.below(20_000), () => {
        if (this.#hasReturned) return;
        if (world.random.chance(50)) return world.kill();
        world.note("stop");
        stop.abort();
      });
    }
    const daemon = new Daemon({
      job: {
        command: "stream",
        fixed: {},
        decodesRows: true,
        open: async (run) => void await openChanges(run, { output: this.#output, decoding: {} }),
      },
      upstream: () => this.#server,
      stateDir: this.#disk.folder,
      endLsn,
      monitors: [],
      log: { info: (event) => world.note(event), warn: ({ code }) => world.note(code) },
      signal: stop.signal,
    });
    const firstEvent = world.trace.length;
    const serverLsn = this.#server.endLsn;
    const { recording } = this.#server;
    daemon.run().then(
      () => {
        const isAtEnd = !stop.signal.aborted && recording === this.#server.recording;
        if (world.isAlive && isAtEnd) this.#checkEnd(serverLsn);
      },
      (error) => world.isAlive && this.#checkError(error, world.trace.slice(firstEvent)),
    ).finally(() => this.#hasReturned = true);
    await world.runUntil(() => this.#hasReturned || !world.isAlive, MAX_RUN_MILLISECONDS);
    // A program that uses the library lives on, and so does any work that the run has abandoned.
    if (world.isAlive && world.trace.slice(firstEvent).some((line) => / stall /.test(line))) {
      await world.runFor(LINGER_MILLISECONDS);
    }
    world.isAlive = false;
    this.#server.onNews = () => {};
    await world.runFor(0);
    this.#disk.closeFiles();
  }

  /**
   * Kills the process along with the primary, just after a commit that the fork loses and while the cursor
   * is still before the fork. Chance alone would seldom bring that about.
   */
  #mayFailTogether({ endLsn }: Commit) {
    const [world, server] = [this.#world, this.#server];
    const forkLsn = server.comingForkLsn;
    if (forkLsn === undefined || endLsn <= forkLsn) return;
    if (this.#disk.possibleCursors.at(-1)!.doneLsn > forkLsn || !world.strikes(700)) return;
    server.failOver();
    world.kill();
  }

  #cutPower() {
    this.#world.note("power cut");
    this.#disk.cutPower();
    this.#output.loseUnsynced();
  }

  #owed({ commits }: Recording, upToLsn: Lsn) {
    const startLsn = this.#startLsn ?? upToLsn;
    return commits.filter(({ endLsn }) => endLsn > startLsn && endLsn <= upToLsn);
  }

  /** Whether the destination has a commit that this server never made. */
  #hasForeignCommit({ commits }: Recording) {
    return this.#output.commits.some((ours) => !commits.some((theirs) => isSame(ours, theirs)));
  }

  #checkCommit(commit: Commit, previousLsn: Lsn) {
    const world = this.#world;
    const { recording } = this.#server.source!;
    const next = this.#owed(recording, commit.endLsn).find(({ endLsn }) => endLsn > previousLsn);
    world.check(next && isSame(commit, next), "A run gives the commits after its cursor, in order");
    const isShared = commit.endLsn <= recording.timelines.at(-1)!.fromLsn;
    world.check(isShared || !this.#hasForeignCommit(recording), "Two histories are never mixed");
    if (this.#output.commits.some((other) => isSame(commit, other))) world.note("repeat");
  }

  #checkCursor(progress: Progress, previous: Progress | undefined) {
    const [world, output] = [this.#world, this.#output];
    const { doneLsn, points, timelines, outputs } = progress;
    world.note("cursor", `${formatLsn(doneLsn)}, restart at ${formatLsn(points[0].lsn)}`);
    if (!SAVED_CHANGES.in(progress)) this.#startLsn = undefined;
    else if (!SAVED_CHANGES.in(previous)) this.#startLsn = doneLsn;
    else this.#startLsn = minLsn(this.#startLsn!, doneLsn);
    world.check(!outputs.simulation?.isAfterFault, "No checkpoint follows a fault");
    world.check(
      doneLsn >= (previous?.doneLsn ?? 0n) || !this.#hasForeignCommit(this.#server.recording),
      "The cursor goes back only to a fork that nothing was delivered beyond",
    );
    const durable = output.commits.slice(0, output.syncedCount);
    const owed = this.#owed(timelines.length > 1 ? this.#server.recording : PRIMARY, doneLsn);
    world.check(
      owed.every((commit) => durable.some((other) => isSame(commit, other))),
      "The cursor claims no more than the destination durably holds",
    );
    this.#checkMirrors();
  }

  #checkConfirmation({ restartLsn, doneLsn }: SavedPosition) {
    const covers = (cursor: Progress | undefined) =>
      cursor && cursor.points[0].lsn >= restartLsn && cursor.doneLsn >= doneLsn;
    this.#world.note("confirm", formatLsn(restartLsn));
    this.#world.check(
      this.#disk.possibleCursors.every(covers),
      "The source is told no more than a durable cursor says",
    );
    this.#checkMirrors();
  }

  #checkMirrors() {
    const points = this.#disk.possibleCursors.flatMap((cursor) => cursor?.points ?? []);
    const nameOf = (lsn: Lsn) => `mirror-${lsn.toString(16).toUpperCase().padStart(16, "0")}`;
    this.#world.check(
      points.every(({ lsn }) => this.#disk.isDurable(nameOf(lsn))),
      "Each restart point's catalog is durable",
    );
  }

  /** @param serverLsn Where the server's WAL ended when the run began. */
  #checkEnd(serverLsn: Lsn) {
    const { doneLsn } = cursorIn(this.#disk.folder)!.progress!;
    this.#world.note("end position");
    this.#world.check(doneLsn >= serverLsn, "A run that ends by itself has reached its end");
  }

  #checkError(error: unknown, events: string[]) {
    const world = this.#world;
    const code = error instanceof WalsieveError ? error.code : undefined;
    const isInjected = error instanceof DestinationFault ||
      (code === "IO_FAILED" && events.some((line) => / disk fault /.test(line)));
    if (isInjected) return world.note("exit with the fault");
    this.#isRefused = code === "SOURCE_DIVERGED";
    world.check(this.#isRefused, `A run fails only of an injected fault, not of ${error.stack}`);
    world.note("fork refused");
    world.check(
      this.#hasForeignCommit(this.#server.recording) || this.#output.destination!.hasFailed,
      "A fork is refused only if a commit from beyond it was delivered",
    );
  }
}

function isSame(a: Commit, b: Commit) {
  return a.endLsn === b.endLsn && a.xid === b.xid && isDeepStrictEqual(a.changes, b.changes);
}

// A server that writes the fixture's WAL as virtual time passes, and may fail over to a standby.

import { timelinesBefore } from "../../src/archive/timelines.ts";
import { WalsieveError } from "../../src/base/errors.ts";
import type { Mirror } from "../../src/catalog/mirror.ts";
import type { Job, Upstream } from "../../src/run/job.ts";
import type { StateFolder } from "../../src/run/state_folder.ts";
import { readSnapshot } from "../../src/seed/snapshot.ts";
import { Continuity } from "../../src/sources/continuity.ts";
import { requireReached } from "../../src/sources/server_history.ts";
import type { SavedPosition, Source, SourceStart } from "../../src/sources/source.ts";
import { formatLsn, type Lsn, maxLsn, minLsn } from "../../src/wal/lsn.ts";
import { segmentStart } from "../../src/wal/segment_name.ts";
import { WalkStream } from "../../src/wal/walk_stream.ts";
import { PRIMARY, PROMOTED, type Recording, START_LSN } from "./fixture.ts";
import type { World } from "./world.ts";

export class SimulatedServer implements Upstream {
  readonly kind = "server";
  readonly name = "the simulation";
  recording = PRIMARY;
  endLsn = PRIMARY.flushes[0];
  /** The WAL before this is gone. A real server would keep the rest of that segment. */
  recycledLsn = 0n;
  /** Whether it will write no more. */
  isFinished = false;
  /** The source of the latest run. */
  source: SimulatedSource | undefined;
  onConfirm = (_saved: SavedPosition) => {};
  /** Is called once, when it has written more or has failed over. */
  onNews = () => {};
  /** The standby that is promoted, and how far the primary gets before that. */
  readonly #failover: { readonly standby: Recording; readonly lsn: Lsn } | undefined;
  readonly #pace: number;

  constructor(readonly world: World, readonly snapshotPath: string) {
    const { random } = world;
    const standby = random.pick(PROMOTED);
    const lost = PRIMARY.flushes.filter((lsn) => lsn >= standby.timelines[1].fromLsn).slice(0, 9);
    if (random.chance(70)) this.#failover = { standby, lsn: random.pick(lost) };
    this.#pace = random.pick([200, 1000, 2000]);
    this.#writeLater();
  }

  misfit() {
    return Promise.resolve(undefined);
  }

  async setUp(state: StateFolder, { command, fixed }: Job) {
    const mirror = readSnapshot(this.snapshotPath);
    const { systemId } = mirror.cluster;
    const cursor = { command, fixed, sourceKind: this.kind, source: this.name, systemId };
    await state.begin(cursor, mirror, "postgres");
  }

  sourceFor(_state: StateFolder, { cluster }: Mirror) {
    return this.source = new SimulatedSource(this, cluster.segmentBytes);
  }

  /** Where the standby that is yet to be promoted will fork, if there is one. */
  get comingForkLsn() {
    return this.recording === PRIMARY ? this.#failover?.standby.timelines[1].fromLsn : undefined;
  }

  /** The primary must have got to {@link comingForkLsn}. */
  failOver() {
    this.world.note("failover", `forks at ${formatLsn(this.comingForkLsn!)}`);
    this.recording = this.#failover!.standby;
    this.endLsn = this.recording.flushes[0];
    // The standby has no slot, and keeps its WAL as with a large wal_keep_size.
    this.recycledLsn = 0n;
  }

  #writeLater() {
    // The primary's last WAL must have time to be read, or no fork would lie before what was read.
    const pace = this.#isFailing ? 6000 : this.#pace;
    this.world.after(this.world.random.below(pace), () => this.#write(), false);
  }

  get #isFailing() {
    return this.recording === PRIMARY && this.endLsn === this.#failover?.lsn;
  }

  #write() {
    if (this.#isFailing) this.failOver();
    else this.endLsn = this.recording.flushes.find((lsn) => lsn > this.endLsn)!;
    this.isFinished = !this.#isFailing && this.endLsn === this.recording.flushes.at(-1);
    if (!this.isFinished) this.#writeLater();
    this.onNews();
  }
}

/** Ends one connection's chunks, as a lost connection or the end of a timeline does. */
class Disconnected extends Error {}

/** Does for the simulated server what `LiveWal` does for a real one. */
class SimulatedSource implements Source {
  readonly isFinite = false;
  /** A run from a server waits for older transactions, where one from an archive would not. */
  readonly server = {
    get conninfo(): string {
      throw new Error("Nothing may connect in the simulation");
    },
  };
  endLsn = 0n;
  drainedLsn = 0n;
  /** That of the server which it has last connected to. */
  recording = PRIMARY;
  readonly #server: SimulatedServer;
  readonly #world: World;
  readonly #segmentBytes: number;
  readonly #maxChunkBytes: number;
  #before: SourceStart["before"];
  #continuity!: Continuity;
  #connectionCount = 0;
  #isConnected = false;
  #isClosed = false;

  constructor(server: SimulatedServer, segmentBytes: number) {
    this.#server = server;
    this.#world = server.world;
    this.#segmentBytes = segmentBytes;
    this.#maxChunkBytes = server.world.random.pick([1500, 8192, 100_000]);
  }

  get history() {
    return { timelines: this.recording.timelines, files: new Map() };
  }

  async open({ lsn, before }: SourceStart) {
    this.#before = before;
    this.#continuity = new Continuity(lsn, before?.mark);
    await this.#connect();
  }

  async *batches() {
    for (;; await this.#connect()) {
      this.#continuity.restart();
      const walk = new WalkStream({ lendsBuffers: true });
      try {
        for await (const batch of ReadableStream.from(this.#chunks()).pipeThrough(walk)) {
          const fresh = this.#continuity.take(batch);
          if (fresh) yield fresh;
        }
      } catch (error) {
        if (!(error instanceof Disconnected)) throw error;
      }
      this.#isConnected = false;
      if (this.#isClosed) return;
    }
  }

  confirm(saved: SavedPosition) {
    const server = this.#server;
    this.#world.step();
    server.onConfirm(saved);
    if (this.recording !== server.recording) return;
    server.recycledLsn = maxLsn(server.recycledLsn, minLsn(saved.restartLsn, saved.readLsn));
  }

  describe() {
    const state = this.#isConnected ? "reading" : "connecting";
    return { state, connectionCount: this.#connectionCount } as const;
  }

  close() {
    this.#isClosed = true;
  }

  async #connect() {
    await this.#world.sleep(this.#world.latency(1500));
    if (this.#isClosed) return;
    const { recording, endLsn, recycledLsn } = this.#server;
    const { lsn } = this.#continuity;
    const reached = this.#connectionCount > 0 && lsn > (this.#before?.lsn ?? 0n)
      ? { lsn, timelines: timelinesBefore(this.recording.timelines, lsn) }
      : this.#before;
    const identity = { lsn: endLsn, timeline: recording.timelines.length };
    const connection = { description: recording.name, isStandby: false };
    if (reached) {
      requireReached(connection, identity, recording.timelines, reached.timelines, reached.lsn);
    }
    if (lsn < recycledLsn) throw new WalsieveError("WAL_GAP", "The WAL is recycled", "", { lsn });
    this.#world.note("connect", `${recording.name} from ${formatLsn(lsn)}`);
    this.recording = recording;
    this.endLsn = endLsn;
    this.#connectionCount++;
    this.#isConnected = true;
  }

  /** One timeline's bytes, from the start of the segment that the reading has got to. */
  async *#chunks() {
    const [world, server, { wal, timelines }] = [this.#world, this.#server, this.recording];
    const { lsn: wantedLsn } = this.#continuity;
    const nextTimeline = timelines.find(({ fromLsn }) => fromLsn > wantedLsn);
    for (let lsn = segmentStart(wantedLsn, this.#segmentBytes);;) {
      await world.sleep(world.latency(200));
      const isLost = this.#isClosed || server.recording !== this.recording || world.strikes(10);
      if (isLost || lsn === nextTimeline?.fromLsn) throw new Disconnected();
      if (lsn === server.endLsn) {
        await new Promise<void>((resolve) => server.onNews = resolve);
        continue;
      }
      this.endLsn = server.endLsn;
      const limit = minLsn(server.endLsn, nextTimeline?.fromLsn ?? server.endLsn);
      // Small chunks would take too many steps through the padding after a segment switch.
      const maxBytes = Math.max(this.#maxChunkBytes, Number(limit - lsn) / 2);
      const end = minLsn(limit, lsn + BigInt(1 + world.random.below(maxBytes)));
      const bytes = wal.subarray(Number(lsn - START_LSN), Number(end - START_LSN));
      lsn = end;
      yield { bytes, hasMore: end < limit && world.random.chance(50) };
      if (end === limit) this.drainedLsn = end;
    }
  }
}

// The shadow as a whole: its WAL, the walsender that serves that, the server that replays it, and
// the relay through which users reach the server.

import { disk } from "../../fs/disk.ts";
import { type Lsn, maxLsn, minLsn } from "../../wal/lsn.ts";
import { parseSegmentName } from "../../wal/segment_name.ts";
import type { ServerSettings } from "./configuration.ts";
import { inspect } from "./ownership.ts";
import { endProcesses, segmentInReplay } from "./processes.ts";
import type { Programs } from "./programs.ts";
import { Relay, type RelayOptions } from "./relay.ts";
import { openSockets, removeSockets, type Sockets } from "./sockets.ts";
import { Supervisor } from "./supervisor.ts";
import { WalStore, type WalStoreOptions } from "./wal_store.ts";
import { Walsender } from "./walsender.ts";

export interface ShadowOptions extends WalStoreOptions, Pick<RelayOptions, "superusers"> {
  readonly programs: Programs;
  readonly settings?: ServerSettings;
  readonly onRestart: (reason: string) => void;
  readonly onCancel: (pid: number) => void;
  readonly onFailure: (error: unknown) => void;
}

/** How much released WAL may wait for replay, or for another client of the walsender. */
export const MAX_BACKLOG_BYTES = 2n ** 30n;

export class Shadow {
  /** Undefined until the data folder is complete. */
  server: Supervisor | undefined;
  readonly #options: ShadowOptions;
  readonly #sender: Walsender;
  readonly #relay: Relay;
  /** The segment that a starting server is replaying from its own pg_wal. It reports nothing then. */
  #recoveringLsn: Lsn | undefined;
  #timer: ReturnType<typeof setInterval> | undefined;

  private constructor(options: ShadowOptions, readonly store: WalStore, readonly sockets: Sockets) {
    this.#options = options;
    const onApplied = (lsn: Lsn): void => this.server?.noteReplayed(lsn);
    this.#sender = new Walsender({ ...options, store, path: sockets.senderPath, onApplied });
    this.#relay = new Relay({ ...options, sockets, major: options.cluster.major });
  }

  static async open(options: ShadowOptions): Promise<Shadow> {
    const store = await WalStore.open(options);
    return new Shadow(options, store, await openSockets(options.folder, options.account));
  }

  /** How far the server has replayed. After a crash it may be behind this for a while. */
  get replayedLsn(): Lsn {
    return this.#sender.applyLsn || this.#recoveringLsn || (this.server?.replayedLsn ?? 0n);
  }

  /** Whether the server has yet to replay some WAL that has been released. */
  get isBehind(): boolean {
    return this.replayedLsn < this.store.sendableLsn || this.store.isStopped;
  }

  /** How much has been released and not replayed. */
  get backlogBytes(): bigint {
    if (!this.server) return 0n;
    return this.store.releasedLsn - maxLsn(this.server.replayedLsn, this.store.startLsn);
  }

  /** How much is stored and not yet released. */
  get heldBytes(): number {
    return Number(this.store.writtenLsn - this.store.releasedLsn);
  }

  makeServer(): Supervisor {
    const server = this.server = new Supervisor({ ...this.#options, sockets: this.sockets });
    server.failed.catch(this.#options.onFailure);
    const { folder, account, cluster, onFailure } = this.#options;
    const look = async (): Promise<void> => {
      const name = server.state === "starting" && await segmentInReplay(`${folder}/data`, account);
      this.#recoveringLsn = name ? parseSegmentName(name, cluster.segmentBytes).lsn : undefined;
    };
    this.#timer = setInterval(() => look().catch(onFailure), 1000);
    return server;
  }

  /** Removes the segments that no client needs. One that lags too far is not waited for. */
  prune(): void {
    if (!this.server || this.store.archiveBytes === 0) return;
    const { releasedLsn } = this.store;
    const others = maxLsn(this.#sender.neededLsn ?? releasedLsn, releasedLsn - MAX_BACKLOG_BYTES);
    this.store.prune(minLsn(this.server.neededLsn(), others));
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    await this.server?.stop();
    await this.#relay.close();
    await this.#sender.close();
    await this.store.close();
    removeSockets(this.#options.folder);
  }
}

/** Stops any server that a killed run left, whichever account it runs as. */
export async function stopLeftovers(folder: string): Promise<void> {
  const data = `${folder}/data`;
  const { uid = null, gid = null } = inspect(data) ?? {};
  const isOthers = Deno.uid() === 0 && uid !== null && gid !== null;
  await endProcesses(data, isOthers ? { name: `${uid}`, uid, gid } : undefined);
}

/** Removes a shadow, or what there is of one. */
export async function clearShadow(folder: string): Promise<void> {
  if (!inspect(folder)) return;
  await stopLeftovers(folder);
  removeSockets(folder);
  disk.remove(folder);
}

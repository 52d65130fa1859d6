// The private folder that keeps a server's WAL, which the next checkpoint may remove, for as long as
// the user needs it. It is an ordinary archive, with a snapshot for each part between two gaps.
//
// Files are only added, or replaced by longer ones, so a run may read while another call adds.

import { listFolder } from "../../archive/listing.ts";
import { MAX_HISTORY_BYTES } from "../../archive/timelines.ts";
import { isSameBytes } from "../../base/bytes.ts";
import { type Log, usageError, WalsieveError } from "../../base/errors.ts";
import { pause } from "../../base/waiting.ts";
import { formatBytes } from "../../base/wording.ts";
import type { Mirror } from "../../catalog/mirror.ts";
import { disk } from "../../fs/disk.ts";
import { exists, namesIn, readPart, statOf } from "../../fs/files.ts";
import { attemptIo } from "../../fs/io_error.ts";
import { makeFolder, PendingFile, publishFile, removeLeftovers } from "../../fs/pending_file.ts";
import { writeSnapshot } from "../../seed/snapshot.ts";
import { type Lsn, minLsn } from "../../wal/lsn.ts";
import { type ClusterInfo, LONG_HEADER_BYTES, readSegmentHeader } from "../../wal/page.ts";
import { hex8, historyName, parseSegmentName, segmentStart } from "../../wal/segment_name.ts";
import { nameOn, type ServerState, type ServerWal } from "./server_wal.ts";

/** A snapshot in the folder. */
export interface KeptCatalog {
  readonly path: string;
  readonly timeline: number;
  readonly lsn: Lsn;
}

const CATALOG_NAME = /^catalog-([0-9A-F]{8})-([0-9A-F]{16})\.snapshot$/;
const LOCK_PAUSE_MILLISECONDS = 100;
/** The volume may be the source's, so this share of it is left free, within these bounds. */
const RESERVE = { share: 0.05, leastBytes: 256 * 2 ** 20, mostBytes: 10 * 2 ** 30 };
const ELSEWHERE = "Pass --copy-dir with a folder on another volume";

/** The default is for state that outlasts a restart. The temporary folder may be in memory. */
function defaultParent(): string {
  const [state, home] = ["XDG_STATE_HOME", "HOME"].map((name) => Deno.env.get(name));
  if (state?.startsWith("/")) return `${state}/walsieve`;
  if (home) return `${home}/.local/state/walsieve`;
  throw usageError(
    "There is no HOME to keep a copy of the WAL in",
    "Pass --copy-dir with a folder",
  );
}

export class WalCopy {
  /** How many bytes of WAL this call has added. */
  addedBytes = 0;
  readonly #lock: Deno.FsFile;
  readonly #log: Log;

  private constructor(readonly folder: string, lock: Deno.FsFile, log: Log) {
    this.#lock = lock;
    this.#log = log;
  }

  /** Makes the cluster's folder if need be, and waits until no other call is adding to it. */
  static async open(parent: string | undefined, cluster: ClusterInfo, log: Log): Promise<WalCopy> {
    const folder = `${(parent ?? defaultParent()).replace(/\/+$/, "")}/wal-${cluster.systemId}`;
    await makeFolder(folder, 0o700).catch((error) => {
      throw withRemedy(error, "Pass --copy-dir with a folder that this user can write to");
    });
    requirePrivate(folder);
    const options = { write: true, create: true, mode: 0o600 };
    const lock = attemptIo("lock", folder, () => Deno.openSync(`${folder}/lock`, options));
    try {
      for (let tries = 0; !await disk.tryLock(lock); tries++) {
        if (tries === 0) {
          log.info("copy", `Waiting for another walsieve that is adding to ${folder}`);
        }
        await pause(LOCK_PAUSE_MILLISECONDS);
      }
      removeLeftovers(folder);
      for (const name of namesIn(folder)) {
        if (name.startsWith("walsieve-seed-")) disk.remove(`${folder}/${name}`);
      }
    } catch (error) {
      lock.close();
      throw error;
    }
    return new WalCopy(folder, lock, log);
  }

  close(): void {
    this.#lock.close();
  }

  /** The oldest first. */
  get catalogs(): KeptCatalog[] {
    return namesIn(this.folder).flatMap((name) => {
      const [, timeline, lsn] = CATALOG_NAME.exec(name) ?? [];
      const path = `${this.folder}/${name}`;
      return lsn ? [{ path, timeline: parseInt(timeline, 16), lsn: BigInt(`0x${lsn}`) }] : [];
    }).sort((a, b) => Number(a.lsn - b.lsn));
  }

  get totalBytes(): number {
    return namesIn(this.folder).reduce((sum, name) => sum + this.#sizeOf(name), 0);
  }

  async keep(mirror: Mirror): Promise<void> {
    const place = `${hex8(mirror.timeline!)}-${hex8(mirror.lsn >> 32n)}${
      hex8(mirror.lsn % 2n ** 32n)
    }`;
    await writeSnapshot(`${this.folder}/catalog-${place}.snapshot`, mirror);
  }

  /** Where the copy's WAL starts that leads up to the server's end with no gap. */
  unbrokenFrom(state: ServerState): Lsn {
    const size = BigInt(state.cluster.segmentBytes);
    let lsn = segmentStart(state.endLsn - 1n, state.cluster.segmentBytes);
    while (lsn > 0n && exists(`${this.folder}/${nameOn(state, lsn - size)}`)) lsn -= size;
    return lsn;
  }

  /** Adds the WAL that the server has and the copy lacks, the oldest first. Returns how far it goes. */
  async update(server: ServerWal): Promise<ServerState> {
    const state = await server.state();
    const { cluster: { segmentBytes }, endLsn } = state;
    const size = BigInt(segmentBytes);
    const newest = this.#newestSegment(state);
    if (newest >= endLsn && !state.isStandby) throw this.#diverged(endLsn);
    // The newest segment that both may have is read again, to see that they have the same history.
    const shared = minLsn(newest, segmentStart(endLsn - 1n, segmentBytes));
    const oldest = await server.oldestLsn(state, shared);
    this.#requireSpace(Number(endLsn - oldest));
    for (let lsn = oldest; lsn < endLsn; lsn += size) {
      this.#log.progress?.(Number(lsn - oldest), Number(endLsn - oldest));
      const bytes = Number(minLsn(size, endLsn - lsn));
      // The source may be filling the volume too.
      this.#requireSpace(bytes);
      await this.#fetch(server, state, lsn, bytes).catch((error) => {
        throw error?.cause?.code === "ENOSPC" ? withRemedy(error, ELSEWHERE) : error;
      });
    }
    for (const [timeline, content] of state.history.files) {
      const name = historyName(timeline);
      const kept = readPart(`${this.folder}/${name}`, 0, MAX_HISTORY_BYTES);
      if (kept.length === 0) await publishFile(`${this.folder}/${name}`, [content]);
      else if (!isSameHistory(kept, content)) throw this.#diverged(endLsn);
    }
    return state;
  }

  /** The start of the copy's last segment on the server's line of history, or 0. */
  #newestSegment(state: ServerState): Lsn {
    let newest = 0n;
    for (const { kind, name } of listFolder(this.folder)) {
      if (kind !== "segment") continue;
      const { lsn } = parseSegmentName(name, state.cluster.segmentBytes);
      if (lsn > newest && name === nameOn(state, lsn)) newest = lsn;
    }
    return newest;
  }

  /** Copies a segment, unless the server removes it meanwhile. */
  async #fetch(server: ServerWal, state: ServerState, lsn: Lsn, bytes: number): Promise<void> {
    const name = nameOn(state, lsn);
    const keptName = exists(`${this.folder}/${name}`) ? name : `${name}.partial`;
    const keptBytes = this.#sizeOf(keptName);
    if (keptBytes > bytes && !state.isStandby) throw this.#diverged(state.endLsn);
    const file = bytes > keptBytes ? new PendingFile(this.folder) : undefined;
    try {
      let done = 0;
      for await (const chunk of server.read(state, lsn, bytes)) {
        if (done === 0 && !startsSegment(chunk, lsn, state.cluster)) return;
        const length = Math.min(chunk.length, keptBytes - done);
        if (length > 0) {
          const kept = readPart(`${this.folder}/${keptName}`, done, length);
          if (!isSameBytes(kept, chunk.subarray(0, length))) throw this.#diverged(lsn);
        }
        file?.write(chunk);
        done += chunk.length;
      }
      if (!file || done < bytes) return;
      const suffix = bytes < state.cluster.segmentBytes ? ".partial" : "";
      await file.publish(`${this.folder}/${name}${suffix}`);
      this.addedBytes += bytes - keptBytes;
    } finally {
      file?.discard();
    }
  }

  #sizeOf(name: string): number {
    const path = `${this.folder}/${name}`;
    return exists(path) ? statOf(path).size : 0;
  }

  #requireSpace(bytes: number): void {
    const space = disk.space(this.folder);
    if (!space) return;
    const share = space.totalBytes * RESERVE.share;
    const reserve = Math.min(Math.max(share, RESERVE.leastBytes), RESERVE.mostBytes);
    if (space.freeBytes - bytes >= reserve) return;
    throw new WalsieveError(
      "IO_FAILED",
      `Cannot copy ${formatBytes(bytes)} of WAL to ${this.folder}: its volume has ` +
        `${formatBytes(space.freeBytes)} free, and ${
          formatBytes(reserve)
        } must stay free in case ` +
        "the source uses it too",
      `${ELSEWHERE}. Be quick: the source's next checkpoint may remove the WAL`,
    );
  }

  #diverged(lsn: Lsn): WalsieveError {
    return new WalsieveError(
      "SOURCE_DIVERGED",
      "The copy of the WAL is not of this server's history. It was made from a clone with the same " +
        "system identifier, or the server has been restored since",
      "Pass --copy-dir with another folder, or remove this one if you are done with it",
      { file: this.folder, lsn },
    );
  }
}

/** A standby can have a file under a segment's name that it has never written. */
function startsSegment(chunk: Uint8Array, lsn: Lsn, { systemId }: ClusterInfo): boolean {
  if (chunk.subarray(0, LONG_HEADER_BYTES).every((byte) => byte === 0)) return false;
  const { address, cluster } = readSegmentHeader(chunk);
  return address === lsn && cluster.systemId === systemId;
}

/** The reasons in the third column may differ, since we make up those that a server has lost. */
function isSameHistory(a: Uint8Array, b: Uint8Array): boolean {
  const forksOf = (content: Uint8Array): string =>
    `${new TextDecoder().decode(content).match(/^\d+\t\S+/gm)}`;
  return forksOf(a) === forksOf(b);
}

/** The WAL has every row, and in a shared folder another user may have made this one first. */
function requirePrivate(folder: string): void {
  const { isDirectory, uid, mode } = attemptIo("read", folder, () => Deno.lstatSync(folder));
  if (isDirectory && uid === Deno.uid() && ((mode ?? 0) & 0o077) === 0) return;
  throw new WalsieveError(
    "IO_FAILED",
    `Cannot copy WAL to ${folder}: it is not a folder that only this user can open`,
    "Run chmod 700 on it if it is yours, or pass --copy-dir with another folder",
  );
}

function withRemedy(error: unknown, remedy: string): unknown {
  if (!(error instanceof WalsieveError)) return error;
  return new WalsieveError(error.code, error.message, remedy, error.position, { cause: error });
}

// Filtered WAL on its way to the shadow. A byte is written, then released, which lets the walsender
// send it. A segment that is wholly released and synced is published, which lets restore_command
// read it, and is at last pruned.

import { disk, type DiskFile } from "../../fs/disk.ts";
import { ioError } from "../../fs/io_error.ts";
import type { History } from "../../archive/timelines.ts";
import { assert } from "../../base/errors.ts";
import { type Lsn, minLsn } from "../../wal/lsn.ts";
import { type ClusterInfo, PAGE_BYTES, pageHeaderBytes } from "../../wal/page.ts";
import { segmentStart } from "../../wal/segment_name.ts";
import { currentTimeline } from "./history.ts";
import { type Account, giveTo, makePrivateFolder, makeSharedFolder } from "./ownership.ts";
import { damaged, SegmentFolders, type StorePosition } from "./segment_folders.ts";

export interface WalStoreOptions extends StorePosition {
  /** The shadow's folder, in which `staged` and `archive` are made. */
  readonly folder: string;
  readonly cluster: ClusterInfo;
  readonly history: History;
  readonly account?: Account;
}

/** Reads released WAL. It keeps one file open between reads. */
export interface WalReader {
  /** Reads as far as the buffer, the segment and the release go. Returns how many bytes that was. */
  read(lsn: Lsn, buffer: Uint8Array): number;
  close(): void;
}

export class WalStore {
  readonly cluster: ClusterInfo;
  readonly #folders: SegmentFolders;
  readonly #size: bigint;
  readonly #listeners = new Set<() => void>();
  readonly #syncs = new SerialQueue();
  readonly #publications = new SerialQueue();
  #startLsn: Lsn;
  #publishedLsn: Lsn;
  #releasedLsn: Lsn;
  #stopLsn: Lsn | undefined;
  #syncedLsn: Lsn;
  #writtenLsn: Lsn;
  /** The segment that holds `writtenLsn`, once it has been written to. */
  #file: DiskFile | undefined;

  private constructor(
    options: WalStoreOptions,
    folders: SegmentFolders,
    held: { startLsn: Lsn; publishedLsn: Lsn },
  ) {
    this.cluster = options.cluster;
    this.#folders = folders;
    this.#size = BigInt(options.cluster.segmentBytes);
    this.#startLsn = held.startLsn;
    this.#publishedLsn = held.publishedLsn;
    this.#releasedLsn = options.releasedLsn;
    this.#syncedLsn = this.#writtenLsn = options.writtenLsn;
  }

  /** Opens or creates the store, and throws away whatever lies past the cursor. */
  static async open(options: WalStoreOptions): Promise<WalStore> {
    const { folder, cluster, history, account, startLsn, writtenLsn, releasedLsn } = options;
    assert(startLsn % BigInt(cluster.segmentBytes) === 0n, "a store starts inside a segment");
    assert(startLsn <= writtenLsn && releasedLsn <= writtenLsn, "a store's LSNs are out of order");
    const folders = new SegmentFolders(folder, cluster.segmentBytes, account, history);
    await makeSharedFolder(folder, account);
    await makePrivateFolder(folders.staged);
    await makeSharedFolder(folders.archive, account);
    return new WalStore(options, folders, await folders.recover(options));
  }

  /** The oldest byte that has not been pruned. */
  get startLsn(): Lsn {
    return this.#startLsn;
  }

  get writtenLsn(): Lsn {
    return this.#writtenLsn;
  }

  get releasedLsn(): Lsn {
    return this.#releasedLsn;
  }

  /**
   * How far the walsender may send: to the release or an earlier stop, but never to just past a page
   * header. A standby takes the zeros after such a header for a bad record, and may then kill each
   * walreceiver before it can bring the real one.
   */
  get sendableLsn(): Lsn {
    const end = this.#openLsn;
    const inSegment = Number(end % this.#size);
    const inPage = inSegment % PAGE_BYTES;
    const isBare = inPage <= pageHeaderBytes(inSegment, this.cluster.segmentBytes);
    return isBare ? end - BigInt(inPage) : end;
  }

  /** Whether a stop keeps released WAL back. */
  get isStopped(): boolean {
    return this.#openLsn < this.#releasedLsn;
  }

  /** The end of the archive. */
  get publishedLsn(): Lsn {
    return this.#publishedLsn;
  }

  get history(): History {
    return this.#folders.history;
  }

  get stagedBytes(): number {
    return Number(this.#writtenLsn - this.#publishedLsn);
  }

  /** Counts the unfinished one too. */
  get stagedSegments(): number {
    return Math.ceil(this.stagedBytes / this.cluster.segmentBytes);
  }

  get archiveBytes(): number {
    return Number(this.#publishedLsn - this.#startLsn);
  }

  /** Appends WAL. Any part before `writtenLsn` is taken to repeat what is there, and is ignored. */
  write(lsn: Lsn, bytes: Uint8Array): void {
    assert(lsn <= this.#writtenLsn, "a write would leave a gap in the shadow's WAL");
    const { segmentBytes } = this.cluster;
    for (let at = Number(this.#writtenLsn - lsn); at < bytes.length;) {
      const offset = Number(this.#writtenLsn % this.#size);
      const part = bytes.subarray(at, at + segmentBytes - offset);
      if (!this.#file) {
        const path = this.#folders.stagedPath(this.#writtenLsn);
        this.#file = disk.open(path, { use: "update", mode: 0o600 });
        giveTo(this.#folders.account, path);
      }
      this.#file.write(part, offset);
      at += part.length;
      this.#writtenLsn += BigInt(part.length);
      if (offset + part.length === segmentBytes) this.#closeFile();
    }
  }

  /**
   * Switches to a longer timeline history at once. Any bytes past the switch point must be the new
   * timeline's. It resolves when the history files are in the archive.
   */
  follow(history: History): Promise<void> {
    const previous = currentTimeline(this.history);
    assert(
      history.timelines.some(({ timeline }) => timeline === previous),
      "a history does not lead through the store's timeline",
    );
    this.#folders.history = history;
    this.#folders.renameArchived();
    this.#notify();
    return this.#publications.run(() => this.#folders.publishHistory(previous + 1));
  }

  /** Makes all that has been written durable. Writes may go on meanwhile. */
  sync(): Promise<void> {
    const target = this.#writtenLsn;
    return this.#syncs.run(async () => {
      if (target <= this.#syncedLsn) return;
      let hasNewName = false;
      for (let lsn = this.#segmentOf(this.#syncedLsn); lsn < target; lsn += this.#size) {
        hasNewName ||= lsn >= this.#syncedLsn;
        // A handle of its own, so that the writer neither waits for it nor piles up open files.
        const file = disk.open(this.#folders.stagedPath(lsn), { use: "update", mode: 0o600 });
        await file.sync().finally(() => file.close());
      }
      if (hasNewName) await disk.syncFolder(this.#folders.staged);
      this.#syncedLsn = target;
    });
  }

  /** Lets the walsender send all before `lsn`, synced or not. An earlier LSN changes nothing. */
  release(lsn: Lsn): void {
    assert(lsn <= this.#writtenLsn, "WAL was released before it was written");
    if (lsn <= this.#releasedLsn) return;
    this.#releasedLsn = lsn;
    this.#notify();
  }

  /** Neither sends nor publishes anything from `lsn` on, even if it is released. */
  stopAt(lsn: Lsn | undefined): void {
    if (lsn === this.#stopLsn) return;
    this.#stopLsn = lsn;
    this.#notify();
  }

  /**
   * Moves the segments that are wholly released and synced to the archive.
   *
   * @param limitLsn The release that the durable cursor records, if that trails. {@link open}
   * refuses an archive that is ahead of the cursor.
   */
  publish(limitLsn: Lsn = this.#releasedLsn): Promise<void> {
    return this.#publications.run(async () => {
      const folders = this.#folders;
      const end = this.#segmentOf(earliest(limitLsn, this.#openLsn, this.#syncedLsn));
      if (end <= this.#publishedLsn) return;
      for (; this.#publishedLsn < end; this.#publishedLsn += this.#size) {
        disk.rename(
          folders.stagedPath(this.#publishedLsn),
          folders.archivePath(this.#publishedLsn),
        );
      }
      await disk.syncFolder(folders.archive);
      await disk.syncFolder(folders.staged);
    });
  }

  /** Removes the archived segments that lie wholly before `lsn`. */
  prune(lsn: Lsn): void {
    const end = earliest(this.#segmentOf(lsn), this.#publishedLsn);
    for (; this.#startLsn < end; this.#startLsn += this.#size) {
      disk.remove(this.#folders.archivePath(this.#startLsn));
    }
  }

  /** Calls back whenever the release, the stop or the history changes. Returns what unsubscribes. */
  watch(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  reader(): WalReader {
    let open: { segment: Lsn; file: Deno.FsFile } | undefined;
    const close = (): void => {
      open?.file.close();
      open = undefined;
    };
    const read = (lsn: Lsn, buffer: Uint8Array): number => {
      assert(lsn >= this.#startLsn, "pruned WAL was read");
      const segment = this.#segmentOf(lsn);
      const end = earliest(lsn + BigInt(buffer.length), segment + this.#size, this.#releasedLsn);
      if (end <= lsn) return 0;
      const path = segment < this.#publishedLsn
        ? this.#folders.archivePath(lsn)
        : this.#folders.stagedPath(lsn);
      try {
        if (open?.segment !== segment) close();
        open ??= { segment, file: Deno.openSync(path) };
        open.file.seekSync(Number(lsn - segment), Deno.SeekMode.Start);
        const count = open.file.readSync(buffer.subarray(0, Number(end - lsn)));
        if (!count) throw damaged(path, `${end - segment} bytes`, "fewer");
        return count;
      } catch (error) {
        throw ioError(error, "read", path);
      }
    };
    return { read, close };
  }

  /** Waits for the work under way, and closes the open segment without syncing it. */
  async close(): Promise<void> {
    await Promise.all([this.#syncs.idle(), this.#publications.idle()]);
    this.#closeFile();
  }

  get #openLsn(): Lsn {
    return minLsn(this.#releasedLsn, this.#stopLsn ?? this.#releasedLsn);
  }

  #closeFile(): void {
    this.#file?.close();
    this.#file = undefined;
  }

  #segmentOf(lsn: Lsn): Lsn {
    return segmentStart(lsn, this.cluster.segmentBytes);
  }

  #notify(): void {
    for (const listener of this.#listeners) listener();
  }
}

/**
 * Runs work in order. After one failure all later work fails alike, because a second fsync can
 * succeed although the pages that the first could not write are gone.
 */
class SerialQueue {
  #last: Promise<void> = Promise.resolve();

  run(work: () => Promise<void>): Promise<void> {
    return this.#last = this.#last.then(work);
  }

  idle(): Promise<void> {
    return this.#last.catch(() => {});
  }
}

function earliest(...lsns: Lsn[]): Lsn {
  return lsns.reduce(minLsn);
}

// The Parquet destination of one database.
//
// Each change is in the files exactly once, because
//
// 1. a stream publishes a file only when a saved cursor covers its rows, so the WAL never gives those
//    again, and the spool has them until then;
// 2. a run that may repeat rows first looks up the last position in their table's folder, and leaves
//    out what is there. That is a stream with the spools of its last run, and any run of `changes`.

import { plural } from "../../base/wording.ts";
import type { TableShape } from "../../catalog/shape.ts";
import type { ChangeEvent } from "../../decode/events.ts";
import type { Ledger } from "../../load/ledger.ts";
import type { Progress } from "../../run/cursor.ts";
import type { Delivered, Destination, Receipt, Selection } from "../../run/destination.ts";
import { SAVED_CHANGES } from "../../run/saved_changes.ts";
import { databasesOf } from "../../run/saved_databases.ts";
import { type Checkpoint, Halted, type Run } from "../../run/stage.ts";
import { useNativeCrc } from "../../wal/crc32c.ts";
import type { Lsn } from "../../wal/lsn.ts";
import { ChangeWriter } from "./change_writer.ts";
import type { Lake } from "./lake.ts";
import { Marker } from "./marker.ts";
import type { ParquetStatus } from "./monitor.ts";
import { type Limits, OpenFiles } from "./open_files.ts";
import { Publisher, publishOnce } from "./publisher.ts";
import { Reloads } from "./reloads.ts";
import type { SpooledFile } from "./spool.ts";
import { SAVED_PARQUET, type SavedParquet, type SpoolPlace, Spools } from "./spools.ts";

export interface ParquetOptions {
  readonly lake: Lake;
  readonly limits: Limits;
  readonly selection: Selection;
  readonly place: SpoolPlace;
  /** For the marker. A stream's includes its id. */
  readonly ownerOf: (id: string) => string;
}

/** No more WAL is read while the files that wait to be published come to this. */
const BACKLOG_BYTES = 2 ** 30;

export class ParquetDestination implements Destination {
  readonly delivered: { -readonly [Name in keyof Delivered]: Delivered[Name] };
  readonly #run: Run;
  readonly #options: ParquetOptions;
  readonly #saved: SavedParquet | undefined;
  readonly #id: string;
  readonly #marker: Marker;
  readonly #spools: Spools;
  readonly #files: OpenFiles;
  readonly #reloads: Reloads;
  readonly #writer: ChangeWriter;
  readonly #publisher: Publisher;
  #tables: () => readonly TableShape[] = () => [];
  /** The size of the rows that the last run has left. */
  #recoveredBytes = 0;
  /** The writer's count when the transaction in hand began. Undefined between transactions. */
  #countBefore: number | undefined;
  #commitTime: bigint;
  #hasLoaded = false;
  #hasStarted = false;

  constructor(run: Run, options: ParquetOptions) {
    const { lake, limits, selection, place } = options;
    const { log, progress } = run;
    const saved = this.#saved = SAVED_PARQUET.in(progress);
    this.#run = run;
    this.#options = options;
    this.#id = saved?.id ?? crypto.randomUUID();
    this.#commitTime = BigInt(saved?.commitTime ?? 0);
    this.delivered = {
      transactions: 0,
      bytes: 0,
      lastLsn: SAVED_CHANGES.in(progress)?.lastCommitLsn,
    };
    this.#marker = new Marker(lake, {
      owner: options.ownerOf(this.#id),
      hasMarker: saved?.hasMarker ?? false,
      changeCount: saved?.changeCount ?? 0,
    });
    this.#spools = new Spools(place);
    this.#files = new OpenFiles(this.#spools, limits);
    this.#reloads = new Reloads(log, selection.choice?.columns ?? [], limits.milliseconds, saved);
    this.#writer = new ChangeWriter(this.#files, this.#reloads, selection);
    this.#publisher = new Publisher({
      lake,
      log,
      marker: this.#marker,
      retriesUntil: run.state && run.stopped,
      onProgress: () => run.noteProgress(),
      onPublished: () => this.#spools.emptySpent(),
    });
  }

  get status(): ParquetStatus {
    const { counts, doneBytes } = this.#publisher;
    const waiting_bytes = this.#recoveredBytes + this.#files.writtenBytes - doneBytes;
    return { parquet: { ...counts, waiting_bytes, stale_tables: this.#reloads.stale.size } };
  }

  async start(tables: () => readonly TableShape[]): Promise<void> {
    const check = (): Promise<void> => this.#marker.check();
    // A store that has never been reached is more likely a mistake than an outage.
    await (this.#saved ? this.#publisher.attempt(check) : check());
    await this.#options.lake.settle();
    await useNativeCrc();
    this.#tables = tables;
    const left = this.#spools.reopen(this.#saved?.spools ?? []);
    this.#spools.emptySpent();
    if (left.length > 0) this.#publish(left, this.#changeCount, true);
    this.#recoveredBytes = this.#publisher.givenBytes;
    this.#hasStarted = true;
    if (!this.#run.state) return;
    const { lake, limits } = this.#options;
    const wait = plural(limits.milliseconds / 1000, "second");
    this.#run.log.info(
      "parquet",
      `A change waits up to ${wait} (--parquet-seconds) for its file in ${lake.location}`,
    );
  }

  /** Comes after {@link start}, and before any event. */
  useLedger(ledger: Ledger | undefined): void {
    this.#reloads.ledger = ledger;
    this.#reloads.compareExclusions(this.#tables);
  }

  write(event: ChangeEvent): Promise<void> | undefined {
    if (event.kind === "loadEnd") {
      this.#reloads.noteLoaded(event.tables);
      this.#hasLoaded = true;
    }
    if (event.kind !== "rows" && event.kind !== "loaded") return undefined;
    const { delivered } = this;
    this.#countBefore ??= this.#writer.count;
    const { time } = event.transaction;
    if (event.kind === "rows") this.#commitTime = time;
    // With no server, a load has the rows as of the stream's position, however long ago that was.
    this.#writer.write(event, this.#run.source.server ? time : this.#commitTime);
    delivered.bytes = this.#files.writtenBytes;
    if (event.isLast) {
      if (event.kind === "rows" && this.#writer.count > this.#countBefore) {
        delivered.transactions++;
        delivered.lastLsn = event.transaction.commitLsn;
        delivered.firstLsn ??= delivered.lastLsn;
      }
      this.#countBefore = undefined;
    }
    return this.#run.state || !this.#files.hasClosed ? undefined : this.#publishNow();
  }

  pace(): Promise<void> | undefined {
    const { givenBytes, doneBytes, idle } = this.#publisher;
    return givenBytes - doneBytes > BACKLOG_BYTES ? idle : undefined;
  }

  prepare({ reason, doneLsn }: Checkpoint): Promise<Receipt> {
    const run = this.#run;
    const files = this.#files;
    // After a restart, no load can begin until the WAL up to the cursor has been read again.
    if (reason === "periodic" && run.readLsn === doneLsn) this.#reloads.issue(doneLsn, run.isAtEnd);
    files.flush();
    if (reason === "last" || files.isOld) files.roll();
    else files.closeFull();
    if (!run.state) return Promise.resolve({ sync: () => this.#publishNow() });
    const closed = files.takeClosed();
    const waits = reason === "last" || this.#hasLoaded;
    this.#hasLoaded = false;
    // A roll can seal a spool whose files are all published already.
    this.#spools.emptySpent();
    return Promise.resolve({
      outputs: SAVED_PARQUET.of({
        id: this.#id,
        hasMarker: this.#marker.isWritten,
        changeCount: this.#changeCount,
        commitTime: `${this.#commitTime}`,
        spools: this.#spools.describe(),
        ...this.#reloads.describe(),
      }),
      sync: () => this.#spools.sync(),
      saved: (progress) => this.#publishSaved(progress, closed, waits),
    });
  }

  hasDelivered(lsn: Lsn): Promise<boolean> {
    const { lastLsn } = this.delivered;
    return Promise.resolve(lastLsn !== undefined && lastLsn >= lsn);
  }

  /** After a fault, the transactions before it are still published if they can be. */
  async close(): Promise<void> {
    const { state } = this.#run;
    try {
      if (!state && this.#countBefore === undefined) {
        this.#files.roll();
        await this.#publishNow();
      }
      if (await this.#publisher.stop() && state && this.#hasStarted) await this.#publishLeft();
    } catch {
      // The fault that has ended the run matters more, and the next run publishes these rows.
    } finally {
      this.#spools.close();
    }
  }

  get #changeCount(): number {
    return (this.#saved?.changeCount ?? 0) + this.#writer.count;
  }

  #publish(files: readonly SpooledFile[], changeCount: number, mayRepeat: boolean): void {
    this.#publisher.add({ files, changeCount, mayRepeat });
    this.#publisher.idle.catch((error) => error instanceof Halted || this.#run.fail(error));
  }

  /** For a run with no cursor. */
  async #publishNow(): Promise<void> {
    if (this.#files.hasClosed) this.#publish(this.#files.takeClosed(), 0, true);
    await this.#publisher.idle;
    const { counts: { rows, files }, hasMetEarlier } = this.#publisher;
    this.delivered.remark = `It wrote ${plural(rows, "row")} in ${plural(files, "file")}` +
      (hasMetEarlier ? ", and left out the rows that earlier runs had written" : "");
  }

  /** @param waits Whether the checkpoint ends only once the files are there. */
  async #publishSaved(progress: Progress, files: SpooledFile[], waits: boolean): Promise<void> {
    const saved = SAVED_PARQUET.in(progress);
    // Until commits are delivered, the cursor does not keep our id.
    if (!saved) return;
    this.#spools.removeAllBut(saved.spools);
    const isFirst = !this.#marker.isWritten;
    if (isFirst || files.length > 0) this.#publish(files, saved.changeCount, false);
    if (isFirst || waits) await this.#publisher.idle;
  }

  /**
   * Publishes what the saved cursor covers, since there may be no next run. It leaves the spools as they
   * are: a cursor whose saving has failed may be on disk all the same, and cover more of them.
   */
  async #publishLeft(): Promise<void> {
    const { state, mirror, log } = this.#run;
    const own = databasesOf(state!.cursor?.progress)
      .find(({ oid = mirror.database }) => oid === mirror.database);
    const saved = SAVED_PARQUET.in(own?.progress);
    this.#spools.close();
    const files = this.#spools.reopen(saved?.spools ?? []);
    if (files.length === 0) return;
    const { lake } = this.#options;
    await publishOnce({ lake, marker: this.#marker, log }, files, saved!.changeCount);
  }
}

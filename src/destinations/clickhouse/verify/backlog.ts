// What a stopped stream has yet to apply. ClickHouse cannot say which rows have changed since the
// cursor, and a deleted row leaves no trace on the source, so the WAL is read as the stream would.

import { WalsieveError } from "../../../base/errors.ts";
import { remember } from "../../../base/remember.ts";
import { nameOfBytes } from "../../../catalog/sql_names.ts";
import type { TableShape } from "../../../catalog/shape.ts";
import type { ClassifiedBatch } from "../../../classify/classified_batch.ts";
import type { StoredBatch } from "../../../decode/change_batch.ts";
import { DecodeStream } from "../../../decode/decode_stream.ts";
import type { Decoder } from "../../../decode/decoder.ts";
import { Action, EntryCursor } from "../../../decode/entry.ts";
import type { DecodedEvent, SchemaChange } from "../../../decode/events.ts";
import { Tids } from "../../../decode/tids.ts";
import { Branch } from "../../../run/branch.ts";
import type { Progress } from "../../../run/cursor.ts";
import { replayPages } from "../../../run/page_replay.ts";
import type { Prepared, Run, Stage, StageNeeds } from "../../../run/stage.ts";
import { schemaDifferences } from "../../../schema/difference.ts";
import type { Lsn } from "../../../wal/lsn.ts";
import type { FollowedDatabase } from "../../copy.ts";
import { rootOf, type Target } from "../target.ts";
import { Hasher, keyColumnsOf } from "./digests.ts";

export interface BacklogOptions {
  readonly database: FollowedDatabase;
  /** The database's part of the cursor. */
  readonly progress: Progress;
  /** By OID, the targets whose changes are wanted. */
  readonly targets: ReadonlyMap<number, Target>;
  readonly spillDir?: string;
}

/** Of all tables together. They take about 40 bytes each. */
const MAX_KEYS = 2_000_000;

export class Backlog implements Stage {
  readonly needs: StageNeeds;
  /** By target, the hashes of the keys that have changed. */
  readonly keys = new Map<number, Set<number>>();
  /** The tables that have been created, altered, emptied or rewritten. */
  readonly redefined = new Set<number>();
  /** The targets whose changed keys are not all known, and why. */
  readonly lost = new Map<number, string>();
  readonly #run: Run;
  readonly #targets: ReadonlyMap<number, Target>;
  readonly #cursorLsn: Lsn;
  readonly #decoder: Decoder;
  readonly #branch: Branch<Iterable<DecodedEvent>>;
  readonly #hashers = new WeakMap<TableShape, Hasher>();
  readonly #cursor = new EntryCursor();
  readonly #tids = new Tids();
  #keyCount = 0;

  /** The run must start at the cursor's newest restart point. */
  constructor(run: Run, { database, progress, targets, spillDir }: BacklogOptions) {
    const { oid, unknownAsHex, rawEncoding, oldRows } = database;
    this.#run = run;
    this.#targets = targets;
    this.#cursorLsn = progress.doneLsn;
    this.needs = { database: oid, wantsDefinitions: true };
    const stream = new DecodeStream({
      catalog: run.mirror,
      database: oid,
      spillDir,
      unknownAsHex,
      rawEncoding,
      oldRows,
      select: (table) => this.#targetOf(table) !== undefined && database.selection.selects(table),
      rewrites: false,
      followDdl: false,
      lendsBuffers: true,
    }, {
      windowStart: progress.doneLsn,
      resumes: progress.points[0].open ?? [],
      isLive: true,
      canReread: true,
      toleratesFaults: true,
      needsTids: (table) => this.#targetOf(table)?.isByTid ?? false,
    });
    this.#decoder = stream.decoder;
    this.#branch = new Branch(stream, (events) => {
      for (const event of events) {
        if (event.kind === "schema") this.#noteDefinitions(event);
        else if (event.kind === "rows") this.#noteRows(event);
      }
    });
  }

  async write(batch: ClassifiedBatch): Promise<void> {
    const { pages } = this.#decoder;
    const rowLsn = pages.begin(batch);
    if (rowLsn !== undefined) await replayPages(this.#run, pages, batch, rowLsn);
    await this.#branch.write(batch);
  }

  prepare(): Prepared {
    return {};
  }

  close(): void {
    this.#decoder.close();
  }

  #targetOf(table: TableShape): Target | undefined {
    return this.#targets.get(rootOf(table).oid);
  }

  #noteDefinitions({ transaction, definitions }: SchemaChange): void {
    if (transaction.commitLsn < this.#cursorLsn) return;
    const spelling = { major: this.#run.mirror.cluster.major, decode: nameOfBytes };
    for (const { oid } of schemaDifferences(definitions, spelling)) {
      const before = definitions.before.get(oid);
      const { shape, isNew } = definitions.tables.get(oid) ?? {};
      // All rows of a new partition are in the WAL, so its root can still be compared.
      if (isNew && this.#targetOf(shape!)) continue;
      for (const each of [before, shape]) if (each) this.redefined.add(rootOf(each).oid);
    }
  }

  #noteRows(batch: StoredBatch): void {
    for (const [oid, error] of batch.commit?.failed ?? []) {
      const target = this.#targets.values().find(({ sources }) => oid in sources);
      if (target) this.lost.set(target.oid, error.message);
    }
    const cursor = batch.entries(this.#cursor);
    while (cursor.next()) {
      if (cursor.action > Action.delete) continue;
      const { shape } = batch.tables[cursor.table];
      const target = this.#targetOf(shape);
      if (!target || this.redefined.has(target.oid) || this.lost.has(target.oid)) continue;
      try {
        const hasher = remember(
          this.#hashers,
          shape,
          () => new Hasher(batch.texts.rows(shape), target, keyColumnsOf(target)),
        );
        this.#noteRow(target, hasher);
      } catch (error) {
        if (!(error instanceof WalsieveError)) throw error;
        this.lost.set(target.oid, error.message);
      }
    }
  }

  #noteRow({ oid, isByTid }: Target, hasher: Hasher): void {
    const [cursor, tids] = [this.#cursor, this.#tids];
    const keys = remember(this.keys, oid, () => new Set<number>());
    this.#keyCount -= keys.size;
    if (isByTid) tids.read(cursor);
    if (cursor.action !== Action.delete) keys.add(hasher.hash(cursor, tids.next));
    // An update that has no old row keeps its key.
    const hasOldKey = cursor.action === Action.delete ||
      (cursor.action === Action.update && (isByTid || cursor.hasOld));
    if (hasOldKey) keys.add(hasher.hash(cursor, tids.old, true));
    if (this.#keyCount + keys.size <= MAX_KEYS) this.#keyCount += keys.size;
    else {
      this.keys.delete(oid);
      this.lost.set(oid, "too many rows have changed");
    }
  }
}

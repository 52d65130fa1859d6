// Gives each record of a batch a class and a route, and reads as few of them as it can.
//
// Most records have a twin: an earlier record of the same type and file, which the kernel has found. They
// get their twin's route unread. Plain commits mostly go unread too. record_classifier.ts takes the rest.

import type { Mirror } from "../catalog/mirror.ts";
import type { RelationFile } from "../catalog/storage.ts";
import { WalsieveError } from "../base/errors.ts";
import { firstRecordFrom, type WalBatch } from "../wal/batch.ts";
import { type Kernel, KernelFinder, PLAIN_COMMIT } from "../wal/kernel/kernel.ts";
import { xidOf } from "../wal/record_header.ts";
import { RecordReader } from "../wal/record.ts";
import { databasePart } from "./database_part.ts";
import { MirrorSequence } from "./mirror_sequence.ts";
import { Outdated, RecordClassifier, type RoutingOptions } from "./record_classifier.ts";
import { type ClassifiedBatch, RecordClass, Route } from "./classified_batch.ts";
import { Verdicts } from "./verdicts.ts";

export interface ClassifierOptions extends RoutingOptions {
  /** What is known already, oldest first: a snapshot, or what {@link Classifier.mirrors} gave. */
  mirrors?: readonly Mirror[];
}

/** Later than the index of any record. */
const NOT_IDLE = 0x3fffffff;

/** Classifies batches, with no I/O. A result is valid until the next call. */
export class Classifier {
  readonly #sequence: MirrorSequence;
  readonly #record = new RecordReader();
  readonly #verdicts: Verdicts;
  readonly #records: RecordClassifier;
  /** Undefined if every record must be read. */
  readonly #kernels: KernelFinder | undefined;

  constructor(options: ClassifierOptions = {}) {
    this.#sequence = new MirrorSequence(options.mirrors ?? []);
    this.#verdicts = new Verdicts(options.database !== undefined || !!options.databases);
    this.#records = new RecordClassifier(this.#record, this.#sequence, this.#verdicts, options);
    this.#kernels = options.onFile ? undefined : new KernelFinder();
    if (options.keepToast && !options.mirrors?.at(-1)?.isComplete) {
      throw new WalsieveError(
        "USAGE",
        "TOAST tables cannot be told from other tables without a catalog",
        "Pass --catalog with a snapshot, a base backup or a stopped data directory",
      );
    }
  }

  /** Everything learnt so far, from which another classifier can go on. */
  get mirrors(): readonly Mirror[] {
    return this.#sequence.mirrors;
  }

  /** The OID of the followed database, once it has been found. */
  get followed(): number | undefined {
    return this.#records.followed.at(0)?.oid;
  }

  /** Whether the database to follow has been found. */
  get isFollowing(): boolean {
    return this.#records.isFollowing;
  }

  classify(batch: WalBatch): ClassifiedBatch {
    const count = batch.offsets.length;
    const records = this.#records;
    const verdicts = this.#verdicts;
    const kernel = this.#kernels?.find(batch);
    records.beginBatch(batch);
    kernel?.presumeRoutes(count, verdicts.classes, verdicts.routes);
    const record = this.#record.load(batch);
    try {
      for (let from = 0; from < count;) {
        const { upcoming } = this.#sequence;
        const to = upcoming ? Math.max(from, firstRecordFrom(batch, upcoming.lsn)) : count;
        this.#classifyRange(from, to, kernel);
        if (to < count) records.use(this.#sequence.handOver(record.read(to)));
        from = to;
      }
    } catch (error) {
      if (error instanceof WalsieveError) error.position.lsn ??= record.lsn;
      throw error;
    }
    this.#sequence.passed(batch);
    return {
      ...batch,
      classes: verdicts.classes.subarray(0, count),
      routes: verdicts.routes.subarray(0, count),
      notes: verdicts.notes.subarray(0, count),
      shapes: verdicts.shapes,
      distinctRows: verdicts.distinctRows,
      isLogical: verdicts.isLogical,
      truncated: verdicts.truncated,
      emptiedIndexes: verdicts.emptiedIndexes,
      ...records.followed.at(0)?.findings ?? { boundaries: [] },
    };
  }

  /** The last batch, as it would be if only this one of `databases` were followed. */
  partOf(batch: ClassifiedBatch, database: number): ClassifiedBatch {
    return databasePart(batch, this.#records.followedWith(database)!, this.#verdicts.truncatedIn);
  }

  #classifyRange(from: number, to: number, kernel: Kernel | undefined): void {
    const records = this.#records;
    const { classes, routes } = this.#verdicts;
    // A twin before this record may have a route that is out of date.
    let validFrom = from;
    // Since this record, no DDL has been open or has committed. While that lasts, a plain commit has no
    // effect, and a file has one shape for all transactions.
    let idleFrom = NOT_IDLE;
    // Whether every page record so far is a dropped user record, as the kernel has presumed them all.
    let isQuiet = from === 0;
    for (let index = from; index < to; index++) {
      if (kernel) {
        const { isIdle } = records;
        idleFrom = isIdle ? Math.min(idleFrom, index) : NOT_IDLE;
        index = isQuiet
          ? kernel.loops.nextWithoutTwin(index, to, isIdle)
          : this.#copyRoutes(kernel.twins, validFrom, idleFrom, index, to);
      }
      if (index === to) break;
      const outdated = records.take(index);
      if (this.#record.blockCount > 0) {
        isQuiet &&= classes[index] === RecordClass.user && routes[index] === Route.none;
      }
      if (outdated !== Outdated.nothing) idleFrom = NOT_IDLE;
      if (outdated === Outdated.routes) {
        validFrom = index + 1;
        isQuiet = false;
      }
    }
  }

  /**
   * Gives records their twins' routes, and returns the index of the first that must be read.
   * {@link #classifyRange} explains `validFrom` and `idleFrom`.
   */
  #copyRoutes(
    twins: Int32Array,
    validFrom: number,
    idleFrom: number,
    from: number,
    to: number,
  ): number {
    const { classes, routes, notes, shapes, files, distinctRows } = this.#verdicts;
    const records = this.#records;
    const { batch } = this.#record;
    const user = RecordClass.user | 0;
    // These records change nothing, so one transaction sees one shape of a file among them.
    let last = -1;
    let lastXid = 0;
    let lastFile: RelationFile | undefined;
    for (let index = from; index < to; index++) {
      const twin = twins[index];
      if (twin === PLAIN_COMMIT && idleFrom !== NOT_IDLE) continue;
      if (twin < validFrom || classes[twin] !== user) return index;
      const route = routes[twin];
      if (route === 0) continue;
      routes[index] = route;
      if (!(route & Route.decoder)) continue;
      if (twin >= idleFrom) {
        shapes[index] = shapes[twin];
        continue;
      }
      const xid = xidOf(batch, index);
      const file = files[twin]!;
      if (last >= 0 && xid === lastXid && file === lastFile) {
        shapes[index] = shapes[last];
        notes[index] = notes[last];
        if (twin !== twins[last]) distinctRows.push(index);
      } else records.routeToDecoder(records.followedWith(file.database)!, index, xid, file);
      last = index;
      lastXid = xid;
      lastFile = file;
    }
    return to;
  }
}

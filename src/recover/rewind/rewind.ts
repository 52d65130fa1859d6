// Takes a mirror back to an earlier point of the WAL, from which the pipeline can run forward.
//
// One reading of the WAL, from a redo point to the mirror, gives the catalogs' rows at that redo point.
// If it finds an obstacle, those rows are incomplete until the obstacle's end, and are redone that far.

import { endOf, isXlog } from "../../archive/timeline_scan.ts";
import { WalsieveError } from "../../base/errors.ts";
import { Mirror } from "../../catalog/mirror.ts";
import { Field, nextRow } from "../../catalog/row_page.ts";
import type { RelationFile } from "../../catalog/storage.ts";
import { formatLsn, type Lsn } from "../../wal/lsn.ts";
import type { RecordReader } from "../../wal/record.ts";
import { previousLsnOf } from "../../wal/record_header.ts";
import type { CheckPoint } from "../../wal/records/xlog.ts";
import { XlogOp } from "../../wal/rmgr.ts";
import { segmentName } from "../../wal/segment_name.ts";
import type { Records } from "../wal_span.ts";
import { EarlierRows } from "./earlier_rows.ts";
import { type Obstacle, Obstacles } from "./obstacles.ts";
import { endIn, firstCheckpoint } from "./redo_point.ts";
import { rollForward } from "./roll_forward.ts";
import { StateAtRedo } from "./state_at_redo.ts";

export interface Rewound {
  readonly catalog: Mirror;
  /** Why the catalog is later than the redo point, if it is. */
  readonly obstacle?: Obstacle;
  /** See {@link StateAtRedo.shortOnesEndLsn}. */
  readonly shortOnesEndLsn?: Lsn;
}

/**
 * @param later It must follow a database. It is used up, unless it is the result.
 * @param checkpoint Its redo point precedes `later`.
 */
export async function rewind(
  later: Mirror,
  wal: Records,
  checkpoint: CheckPoint,
): Promise<Rewound> {
  let earlierObstacle: Obstacle | undefined;
  for (let point: CheckPoint | undefined = checkpoint; point;) {
    const attempt: Attempt = new Attempt(later, wal, point);
    const rewound = await attempt.run();
    if (rewound) return { ...rewound, obstacle: rewound.obstacle ?? earlierObstacle };
    earlierObstacle = attempt.missingImage!;
    point = await firstCheckpoint(wal, earlierObstacle.lsn, later.lsn);
  }
  return { catalog: later, obstacle: earlierObstacle };
}

/** Rewinds to one redo point. */
class Attempt {
  /** The last record of the followed database's catalogs that lacks an image. */
  missingImage: Obstacle | undefined;
  readonly #later: Mirror;
  readonly #wal: Records;
  readonly #checkpoint: CheckPoint;
  readonly #rows: EarlierRows;
  readonly #obstacles: Obstacles;
  readonly #state: StateAtRedo;
  /** The numbers of the mirrored files, which rule out most records at one look. */
  readonly #numbers: ReadonlySet<number>;
  /** The record before the redo point. */
  #previousLsn: Lsn | undefined;
  #hasReachedMirror = false;

  constructor(later: Mirror, wal: Records, checkpoint: CheckPoint) {
    this.#later = later;
    this.#wal = wal;
    this.#checkpoint = checkpoint;
    this.#rows = new EarlierRows(later);
    this.#obstacles = new Obstacles(later, checkpoint);
    this.#state = new StateAtRedo(later.transactions, checkpoint, this.#obstacles.horizon);
    this.#numbers = new Set(mirroredFiles(later).map(({ relNumber }) => relNumber));
  }

  /** Undefined if an image is missing. */
  async run(): Promise<Rewound | undefined> {
    const later = this.#later;
    try {
      await this.#read();
      if (this.missingImage) return undefined;
      const obstacle = this.#obstacles.last;
      if (obstacle && obstacle.lsn >= later.lsn) return { catalog: later, obstacle };
      const catalog = this.#build(obstacle?.lsn ?? this.#checkpoint.redo);
      if (obstacle) await rollForward(catalog, this.#wal, obstacle.lsn);
      return { catalog, obstacle, shortOnesEndLsn: this.#state.shortOnesEndLsn };
    } finally {
      this.#rows.close();
    }
  }

  async #read(): Promise<void> {
    const { lsn, previousLsn } = this.#later;
    await this.#wal.read(this.#checkpoint.redo, previousLsn ?? lsn, (record) => this.#take(record));
    // A stopped data directory ends just before its shutdown checkpoint.
    const lastLsn = previousLsn ?? lsn;
    await this.#wal.read(lastLsn, lsn + 1n, (record) => {
      const fits = previousLsn === undefined
        ? isXlog(record, XlogOp.checkpointShutdown)
        : endOf(record) === lsn;
      if (record.lsn !== lastLsn || !fits) throw anotherHistory(lastLsn);
      if (previousLsn !== undefined) this.#take(record);
      return this.#hasReachedMirror = true;
    });
    if (!this.#hasReachedMirror) throw walEndsEarly(this.#later);
  }

  #take(record: RecordReader): void {
    this.#previousLsn ??= previousLsnOf(record.batch, record.index);
    this.#state.noteXid(record.xid);
    if (record.blockCount > 0) return this.#takePages(record);
    const end = endIn(record);
    if (end) {
      this.#rows.end(end);
      this.#state.end(record, end);
      return this.#obstacles.end(record, end);
    }
    this.#state.observe(record);
    for (const file of this.#obstacles.observe(record)) this.#rows.forget(file);
  }

  #takePages(record: RecordReader): void {
    const [block] = record.blocks;
    const file = this.#numbers.has(block.relNumber) ? this.#later.storage.find(block) : undefined;
    if (!file?.heap || this.#rows.observe(file, record)) return;
    this.#obstacles.note(file.database, "noImage", record);
    if (file.database !== 0 && file.database !== this.#later.database) return;
    this.missingImage = { kind: "noImage", xid: record.xid, lsn: endOf(record) };
  }

  /** Makes the mirror of the redo point, with the files that the catalogs have at `filesLsn`. */
  #build(filesLsn: Lsn): Mirror {
    const later = this.#later;
    const { cluster, scope, isComplete } = later;
    const { redo, nextXid } = this.#checkpoint;
    const mirror = new Mirror({ cluster, lsn: redo, isComplete, scope });
    mirror.previousLsn = this.#previousLsn;
    mirror.redoLsn = redo;
    mirror.monetary = later.monetary;
    Object.assign(mirror.defaults, later.defaults);
    mirror.database = later.database;
    mirror.seededFiles = later.seededFiles;
    const files = this.#adoptFiles(mirror, filesLsn);
    const aborted = this.#rows.restore(files);

    const { transactions } = mirror;
    transactions.walLevel = this.#state.walLevel;
    const { openTops } = this.#state;
    const linked = { firstLinkedXid: nextXid, firstLinkedLsn: redo };
    transactions.runningAtSnapshot = { lsn: redo, nextXid, ...linked, openTops };
    // An xid that aborts later counts as open again from its next write to its end.
    for (const xid of [...later.transactions.aborted, ...aborted.xids]) {
      transactions.aborted.add(xid);
    }
    for (const [multixact, xid] of [...later.transactions.updaters, ...aborted.updaters]) {
      if (xid === 0) transactions.updaters.set(multixact, 0);
      else transactions.noteUpdater(multixact, xid);
    }
    for (const [subxid, top] of later.transactions.tops) {
      if (this.#state.isOlder(subxid)) transactions.tops.set(subxid, top);
    }
    for (const file of files) noteWriters(mirror, file);
    // They are open at the later mirror too, or until they abort, so they outlast any restart on the way.
    for (const xid of transactions.writers) transactions.prepared.add(xid);
    return mirror;
  }

  /** Moves the heaps to the new mirror. Returns the files that they were in. */
  #adoptFiles(mirror: Mirror, lsn: Lsn): RelationFile[] {
    const { unknown, future } = this.#obstacles.databasesAt(lsn);
    for (const database of unknown) mirror.unknownDatabases.add(database);
    const isLeftOut = new Set([...unknown, ...future]);
    for (const { tablespace, database, map } of this.#later.storage.directories()) {
      if (!isLeftOut.has(database)) mirror.storage.directory(tablespace, database).map = map;
    }
    const { createdLsns } = this.#obstacles;
    const files = mirroredFiles(this.#later)
      .filter((file) => !isLeftOut.has(file.database) && (createdLsns.get(file) ?? 0n) < lsn);
    for (const file of files) {
      const copy = mirror.storage.file(file);
      mirror.assign(copy, { ...file, kind: "catalog" });
      copy.heap = file.heap;
      copy.createdLsn = createdLsns.get(file);
    }
    return files;
  }
}

function mirroredFiles({ storage }: Mirror): RelationFile[] {
  return storage.directories().flatMap(({ files }) => [...files.values()])
    .filter(({ heap }) => heap);
}

function noteWriters({ transactions }: Mirror, { heap }: RelationFile): void {
  for (const [block, page] of heap!.pages()) {
    for (let row = 0; row < page.length; row = nextRow(page, row)) {
      transactions.noteWrite(page[row + Field.xmin], heap!, block);
      transactions.noteWrite(page[row + Field.xmax], heap!, block);
    }
  }
}

function anotherHistory(lsn: Lsn): WalsieveError {
  return new WalsieveError(
    "WAL_TIMELINE",
    "The catalog comes from another line of history: expected its last record at " +
      `${formatLsn(lsn)}, found another`,
    "Use a catalog of the server that wrote this WAL, or choose its timeline with --timeline",
    { lsn },
  );
}

/** The error for WAL that stops short of a later catalog. */
export function walEndsEarly({ lsn, previousLsn, timeline = 1, cluster }: Mirror): WalsieveError {
  const needed = segmentName(
    timeline,
    previousLsn === undefined ? lsn : lsn - 1n,
    cluster.segmentBytes,
  );
  return new WalsieveError(
    "CATALOG_TOO_NEW",
    `The catalog was taken at ${formatLsn(lsn)}, and the WAL does not reach that far, so the ` +
      "catalog cannot be taken back to the time of the commits",
    "Use a snapshot or base backup from before the changes, or give all the WAL up to segment " +
      needed,
  );
}

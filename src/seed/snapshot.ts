// The snapshot file. Its first frame is JSON with all of a mirror but the rows. The pages of each
// mirrored file follow, in frames of 32-bit words: a block number, a length in words, the page as
// `row_page.ts` lays it out, and so on.

import {
  type FrameFormat,
  jsonFrame,
  type NextFrame,
  readFrames,
  writeFrames,
} from "../fs/frame_file.ts";
import { checked, INTEGER, parseJson, UINT32, UINT64, v } from "../base/json.ts";
import { layoutOfMajor } from "../wal/layouts.ts";
import { WalLevel } from "../wal/records/xlog.ts";
import { xidPrecedes } from "../wal/xid.ts";
import { ExcludedColumns } from "../catalog/excluded_columns.ts";
import type { MirrorHeap } from "../catalog/heap.ts";
import { Mirror, type ShapeScope } from "../catalog/mirror.ts";
import { MONEY_DIGITS } from "../catalog/monetary.ts";
import { Field, isWellFormed, joinRows, nextRow } from "../catalog/row_page.ts";
import type { RelationFile } from "../catalog/storage.ts";
import { nameForMessage } from "../values/encoding.ts";

const PAGES_PER_FRAME = 256;

export const SNAPSHOT_FORMAT: FrameFormat = {
  name: "walsieve snapshot",
  version: 1,
  code: "CATALOG_INVALID",
  remedy: "Give a file from `walsieve snapshot`, a base backup or a stopped data directory",
};

/** Chooses whose table shapes to hold, to save memory. It is called once `pg_database` is loaded. */
export type Narrow = (mirror: Mirror) => ShapeScope;

const NUMBERS = v.array(INTEGER);
const PAIRS = v.array(v.tuple([INTEGER, INTEGER]));
const SEGMENT_SIZES = Array.from({ length: 11 }, (_, power) => 2 ** (20 + power));

const SAVED_FILE = v.object({
  /** The file's `relNumber`. */
  number: UINT32,
  kind: v.optional(v.picklist(["catalog", "toastHeap", "toastIndex", "user"])),
  certainty: v.picklist(["known", "inferred", "guessed"]),
  catalogOid: UINT32,
  rewriter: UINT32,
  createdLsn: v.optional(UINT64),
  pageCount: UINT32,
});

const SAVED_DIRECTORY = v.object({
  tablespace: UINT32,
  database: UINT32,
  map: v.optional(PAIRS),
  /** Each is a `SAVED_FILE`. They are checked one by one, because a check copies what it checks. */
  files: v.array(v.unknown()),
});

const ACTIVITY = v.object({
  catalogLocks: v.array(INTEGER),
  lastLockIsCatalog: v.boolean(),
  pendingCatalog: v.optional(UINT32),
  lastTable: UINT32,
  newDatabase: UINT32,
  dataIndex: v.optional(UINT32),
  newFileIn: v.optional(UINT32),
  newTableIn: v.optional(UINT32),
  hasUnreadClassRow: v.optional(v.boolean()),
});

const MONETARY = v.object({
  serverLocale: v.optional(v.string()),
  localeDigits: v.optional(v.array(v.tuple([v.string(), v.picklist(MONEY_DIGITS)]))),
  databaseDigits: v.optional(v.array(v.tuple([UINT32, v.picklist(MONEY_DIGITS)]))),
  lacksSettings: v.optional(v.boolean()),
});

const RUNNING_XACTS = v.object({
  lsn: UINT64,
  nextXid: INTEGER,
  firstLinkedXid: INTEGER,
  firstLinkedLsn: UINT64,
  openTops: NUMBERS,
});

/** See `SavedMarks`. */
const MARKS = v.tuple([v.string(), v.array(v.tuple([UINT32, NUMBERS]))]);

const SAVED_MIRROR = v.object({
  major: UINT32,
  systemId: UINT64,
  segmentBytes: v.picklist(SEGMENT_SIZES),
  lsn: UINT64,
  previousLsn: v.optional(UINT64),
  timeline: v.optional(UINT32),
  monetary: v.optional(MONETARY),
  /** Whether it has the catalogs for columns' defaults, which earlier releases left out. */
  hasDefaults: v.optional(v.boolean(), false),
  isComplete: v.boolean(),
  scope: v.union([UINT32, v.picklist(["none", "all"])]),
  database: v.optional(UINT32),
  seededFiles: UINT32,
  isLogical: v.optional(v.boolean(), true),
  isMinimal: v.optional(v.boolean()),
  redoLsn: v.optional(UINT64),
  /** The transactions that were running at the snapshot: `runningAtSnapshot`. */
  seam: v.optional(RUNNING_XACTS),
  tops: PAIRS,
  aborted: NUMBERS,
  prepared: v.optional(NUMBERS),
  /** Whether `prepared` has subtransactions too, which version 0.1.0 left out. */
  hasPreparedMembers: v.optional(v.boolean()),
  updaters: PAIRS,
  activity: v.array(v.tuple([INTEGER, ACTIVITY])),
  /** By database. Only the mirrors of a state have any. */
  excludedColumns: v.optional(v.array(v.tuple([UINT32, v.array(MARKS)]))),
  directories: v.array(SAVED_DIRECTORY),
});

/** The JSON that a schema reads. The writer may fill it with read-only lists. */
type Saved<Schema extends v.GenericSchema> = DeepReadonly<v.InferInput<Schema>>;
type DeepReadonly<Value> = { readonly [Key in keyof Value]: DeepReadonly<Value[Key]> };

export function writeSnapshot(path: string, mirror: Mirror): Promise<void> {
  return writeFrames(path, SNAPSHOT_FORMAT, encodeMirror(mirror));
}

export function readSnapshot(path: string, narrow?: Narrow): Mirror {
  return readFrames(path, SNAPSHOT_FORMAT, (nextFrame) => decodeMirror(nextFrame, narrow));
}

export function* encodeMirror(mirror: Mirror): Generator<Uint8Array> {
  const { cluster, transactions } = mirror;
  const heaps: MirrorHeap[] = [];
  const directories = mirror.storage.directories().map(({ tablespace, database, map, files }) => {
    const kept = [...files.values()].filter((file) => !mirror.isComplete || !canLookUp(file));
    for (const { heap } of kept) if (heap) heaps.push(heap);
    return { tablespace, database, map: map && [...map], files: kept.map(saveFile) };
  });
  const running = transactions.runningAtSnapshot;
  const saved: Saved<typeof SAVED_MIRROR> = {
    ...cluster,
    systemId: String(cluster.systemId),
    lsn: String(mirror.lsn),
    previousLsn: mirror.previousLsn?.toString(),
    timeline: mirror.timeline,
    monetary: mirror.monetary,
    hasDefaults: mirror.defaults.areHeld,
    isComplete: mirror.isComplete,
    scope: mirror.scope,
    database: mirror.database,
    seededFiles: mirror.seededFiles,
    isLogical: transactions.isLogical,
    isMinimal: transactions.walLevel === WalLevel.minimal,
    redoLsn: mirror.redoLsn?.toString(),
    seam: running &&
      { ...running, lsn: String(running.lsn), firstLinkedLsn: String(running.firstLinkedLsn) },
    tops: [...transactions.tops],
    aborted: [...transactions.aborted],
    prepared: [...transactions.prepared],
    hasPreparedMembers: true,
    updaters: [...transactions.updaters],
    activity: [...mirror.rule.activity],
    excludedColumns: Array.from(mirror.excludedColumns, ([oid, { saved }]) => [oid, saved]),
    directories,
  };
  yield jsonFrame(saved);
  for (const heap of heaps) {
    const parts: Uint32Array[] = [];
    const takeFrame = (): Uint8Array => new Uint8Array(joinRows(parts.splice(0)).buffer);
    for (const [block, page] of heap.pages()) {
      parts.push(Uint32Array.of(block, page.length), page);
      if (parts.length === PAGES_PER_FRAME * 2) yield takeFrame();
    }
    if (parts.length > 0) yield takeFrame();
  }
}

function saveFile(file: RelationFile): Saved<typeof SAVED_FILE> {
  const { relNumber, kind, certainty, catalogOid, rewriter } = file;
  const createdLsn = file.createdLsn?.toString();
  const pageCount = file.heap?.pageCount ?? 0;
  return { number: relNumber, kind, certainty, catalogOid, rewriter, createdLsn, pageCount };
}

/** Whether the mirrored catalogs tell the file's kind, so that it need not be stored. */
function canLookUp({ kind, certainty }: RelationFile): boolean {
  return kind !== undefined && kind !== "catalog" && certainty === "known";
}

/** Throws a TypeError or RangeError if the frames make no sense. */
export function decodeMirror(nextFrame: NextFrame, narrow?: Narrow): Mirror {
  const saved = parseJson(nextFrame(), SAVED_MIRROR);
  const { major, segmentBytes, systemId, lsn, isComplete, scope } = saved;
  if (!layoutOfMajor(major)) throw new RangeError(`PostgreSQL ${major} is not supported`);
  const mirror = new Mirror({ cluster: { major, segmentBytes, systemId }, lsn, isComplete, scope });
  mirror.previousLsn = saved.previousLsn;
  mirror.redoLsn = saved.redoLsn;
  mirror.timeline = saved.timeline;
  mirror.monetary = saved.monetary;
  mirror.defaults.areHeld = saved.hasDefaults;
  mirror.database = saved.database;
  mirror.seededFiles = saved.seededFiles;
  for (const [database, marks] of saved.excludedColumns ?? []) {
    mirror.excludedColumns.set(database, new ExcludedColumns(marks, nameForMessage));
  }
  const { transactions } = mirror;
  if (saved.isMinimal) transactions.walLevel = WalLevel.minimal;
  else if (!saved.isLogical) transactions.walLevel = WalLevel.replica;
  transactions.runningAtSnapshot = saved.seam;
  for (const [subxid, top] of saved.tops) transactions.tops.set(subxid, top);
  for (const xid of saved.aborted) transactions.aborted.add(xid);
  for (const [multixact, xid] of saved.updaters) transactions.noteUpdater(multixact, xid);
  for (const [xid, activity] of saved.activity) mirror.rule.activity.set(xid, activity);
  for (const { tablespace, database, map, files } of saved.directories) {
    // The shared catalogs come first, so pg_database is loaded before any database's own.
    if (database !== 0 && narrow) {
      mirror.scope = narrow(mirror);
      narrow = undefined;
    }
    mirror.storage.directory(tablespace, database).map = map && new Map(map);
    for (const entry of files) {
      const { number: relNumber, kind, createdLsn, pageCount, ...verdict } = checked(
        SAVED_FILE,
        entry,
      );
      const file = mirror.storage.file({ tablespace, database, relNumber });
      file.createdLsn = createdLsn;
      if (kind) mirror.assign(file, { kind, ...verdict });
      for (let left = pageCount; left > 0; left -= PAGES_PER_FRAME) {
        loadPages(mirror, file.heap, nextFrame(!file.heap));
      }
    }
  }
  for (const xid of saved.prepared ?? transactions.writers) transactions.prepared.add(xid);
  for (const xid of saved.hasPreparedMembers ? [] : transactions.writers) {
    if (saved.prepared?.some((top) => xidPrecedes(top, xid))) transactions.prepared.add(xid);
  }
  return mirror;
}

function loadPages(
  { transactions }: Mirror,
  heap: MirrorHeap | undefined,
  frame: Uint8Array,
): void {
  if (frame.length % 4 !== 0) throw new RangeError("A frame of pages ends inside a word");
  const words = new Uint32Array(frame.buffer, frame.byteOffset, frame.length / 4);
  for (let at = 0; heap && at < words.length; at += 2 + words[at + 1]) {
    const block = words[at];
    const page = words.subarray(at + 2, at + 2 + words[at + 1]);
    if (!isWellFormed(page, heap.catalog.minimumBytes) || at + 2 > words.length) {
      throw new RangeError("A page's rows do not add up");
    }
    heap.setPage(block, page);
    for (let row = 0; row < page.length; row = nextRow(page, row)) {
      transactions.noteWrite(page[row + Field.xmin], heap, block);
      transactions.noteWrite(page[row + Field.xmax], heap, block);
    }
  }
}

// A mirror as frames: one of JSON for everything but rows, then each mirrored file's pages.
//
// A frame of pages is words: block number, length in words, the page as `row_page.ts` lays it out,
// and so on. Files whose kind can be looked up again are left out.

import {
  type FrameFormat,
  jsonFrame,
  type NextFrame,
  readFrames,
  writeFrames,
} from "../fs/frame_file.ts";
import {
  FLAG,
  INTEGER,
  listOf,
  objectOf,
  oneOf,
  optional,
  pairOf,
  parseJson,
  TEXT,
  UINT32,
  UINT64_TEXT,
} from "../base/json_shape.ts";
import { layoutOfMajor } from "../wal/layouts.ts";
import type { Activity } from "../catalog/file_rule.ts";
import type { MirrorHeap } from "../catalog/heap.ts";
import { Mirror, type ShapeScope } from "../catalog/mirror.ts";
import { type Monetary, MONEY_DIGITS } from "../catalog/monetary.ts";
import { Field, isWellFormed, joinRows, nextRow } from "../catalog/row_page.ts";
import type { Certainty, FileKind, RelationFile } from "../catalog/storage.ts";
import type { SnapshotXacts } from "../catalog/transactions.ts";

const PAGES_PER_FRAME = 256;

export const SNAPSHOT_FORMAT: FrameFormat = {
  name: "walsieve snapshot",
  version: 1,
  code: "CATALOG_INVALID",
  remedy: "Give a file from `walsieve snapshot`, a base backup or a stopped data directory",
};

/** Cuts a mirror's scope down to save memory. It gets the mirror once `pg_database` is in it. */
export type Narrow = (mirror: Mirror) => ShapeScope;

interface SavedFile {
  readonly number: number;
  readonly kind?: FileKind;
  readonly certainty: Certainty;
  readonly catalogOid: number;
  readonly rewriter: number;
  readonly createdLsn?: string;
  readonly pageCount: number;
}

interface SavedDirectory {
  readonly tablespace: number;
  readonly database: number;
  readonly map?: [number, number][];
  readonly files: SavedFile[];
}

/** 64-bit numbers are decimal strings. */
interface SavedMirror {
  readonly major: number;
  readonly systemId: string;
  readonly segmentBytes: number;
  readonly lsn: string;
  readonly previousLsn?: string;
  readonly timeline?: number;
  readonly monetary?: Monetary;
  readonly isComplete: boolean;
  readonly scope: ShapeScope;
  readonly database?: number;
  readonly seededFiles: number;
  readonly isLogical?: boolean;
  readonly seam?:
    & Omit<SnapshotXacts, "lsn" | "firstLinkedLsn">
    & Record<"lsn" | "firstLinkedLsn", string>;
  readonly tops: [number, number][];
  readonly aborted: number[];
  readonly prepared?: number[];
  readonly updaters: [number, number][];
  readonly activity: [number, Activity][];
  readonly directories: SavedDirectory[];
}

const NUMBERS = listOf(INTEGER);
const PAIRS = listOf(pairOf(INTEGER, INTEGER));

const SAVED_FILE = objectOf({
  number: UINT32,
  kind: optional(oneOf("catalog", "toastHeap", "toastIndex", "user")),
  certainty: oneOf("known", "inferred", "guessed"),
  catalogOid: UINT32,
  rewriter: UINT32,
  createdLsn: optional(UINT64_TEXT),
  pageCount: UINT32,
});

const ACTIVITY = objectOf({
  catalogLocks: NUMBERS,
  lastLockIsCatalog: FLAG,
  pendingCatalog: optional(UINT32),
  lastTable: UINT32,
  newDatabase: UINT32,
  dataIndex: optional(UINT32),
  newFileIn: optional(UINT32),
  newTableIn: optional(UINT32),
  hasUnreadClassRow: optional(FLAG),
});

const DIGITS = oneOf(...MONEY_DIGITS);

const MONETARY = objectOf({
  serverLocale: optional(TEXT),
  localeDigits: optional(listOf(pairOf(TEXT, DIGITS))),
  databaseDigits: optional(listOf(pairOf(UINT32, DIGITS))),
  lacksSettings: optional(FLAG),
});

const SAVED_MIRROR = objectOf({
  major: UINT32,
  systemId: UINT64_TEXT,
  segmentBytes: oneOf(...Array.from({ length: 11 }, (_, power) => 2 ** (20 + power))),
  lsn: UINT64_TEXT,
  previousLsn: optional(UINT64_TEXT),
  timeline: optional(UINT32),
  monetary: optional(MONETARY),
  isComplete: FLAG,
  scope: (value) => (typeof value === "number" ? UINT32 : oneOf("none", "all"))(value),
  database: optional(UINT32),
  seededFiles: UINT32,
  isLogical: optional(FLAG),
  seam: optional(objectOf({
    lsn: UINT64_TEXT,
    nextXid: INTEGER,
    firstLinkedXid: INTEGER,
    firstLinkedLsn: UINT64_TEXT,
    openTops: NUMBERS,
  })),
  tops: PAIRS,
  aborted: NUMBERS,
  prepared: optional(NUMBERS),
  updaters: PAIRS,
  activity: listOf(pairOf(INTEGER, ACTIVITY)),
  directories: listOf(objectOf({
    tablespace: UINT32,
    database: UINT32,
    map: optional(PAIRS),
    files: listOf(SAVED_FILE),
  })),
});

export function writeSnapshot(path: string, mirror: Mirror): Promise<void> {
  return writeFrames(path, SNAPSHOT_FORMAT, encodeMirror(mirror));
}

export function readSnapshot(path: string, narrow?: Narrow): Mirror {
  return readFrames(path, SNAPSHOT_FORMAT, (nextFrame) => decodeMirror(nextFrame, narrow));
}

export function* encodeMirror(mirror: Mirror): Generator<Uint8Array> {
  const { cluster, transactions } = mirror;
  const heaps: MirrorHeap[] = [];
  const saveFile = (
    { relNumber, kind, certainty, catalogOid, rewriter, createdLsn, heap }: RelationFile,
  ): SavedFile => {
    if (heap) heaps.push(heap);
    const pageCount = heap?.pageCount ?? 0;
    return {
      number: relNumber,
      kind,
      certainty,
      catalogOid,
      rewriter,
      createdLsn: createdLsn?.toString(),
      pageCount,
    };
  };
  const saved: SavedMirror = {
    ...cluster,
    systemId: String(cluster.systemId),
    lsn: String(mirror.lsn),
    previousLsn: mirror.previousLsn?.toString(),
    timeline: mirror.timeline,
    monetary: mirror.monetary,
    isComplete: mirror.isComplete,
    scope: mirror.scope,
    database: mirror.database,
    seededFiles: mirror.seededFiles,
    isLogical: transactions.isLogical,
    seam: transactions.runningAtSnapshot &&
      {
        ...transactions.runningAtSnapshot,
        lsn: String(transactions.runningAtSnapshot.lsn),
        firstLinkedLsn: String(transactions.runningAtSnapshot.firstLinkedLsn),
      },
    tops: [...transactions.tops],
    aborted: [...transactions.aborted],
    prepared: [...transactions.prepared],
    updaters: [...transactions.updaters],
    activity: [...mirror.rule.activity],
    directories: mirror.storage.directories().map(({ tablespace, database, map, files }) => ({
      tablespace,
      database,
      map: map && [...map],
      files: [...files.values()].filter((file) => !mirror.isComplete || !canLookUp(file)).map(
        saveFile,
      ),
    })),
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

function canLookUp({ kind, certainty }: RelationFile): boolean {
  return kind !== undefined && kind !== "catalog" && certainty === "known";
}

/** Throws a TypeError or RangeError if the frames make no sense. */
export function decodeMirror(nextFrame: NextFrame, narrow?: Narrow): Mirror {
  const saved = parseJson<SavedMirror>(nextFrame(), SAVED_MIRROR);
  const { major, segmentBytes, isComplete, scope } = saved;
  if (!layoutOfMajor(major)) throw new RangeError(`PostgreSQL ${major} is not supported`);
  const cluster = { major, segmentBytes, systemId: BigInt(saved.systemId) };
  const mirror = new Mirror({ cluster, lsn: BigInt(saved.lsn), isComplete, scope });
  mirror.previousLsn = optionalBigInt(saved.previousLsn);
  mirror.timeline = saved.timeline;
  mirror.monetary = saved.monetary;
  mirror.database = saved.database;
  mirror.seededFiles = saved.seededFiles;
  const { transactions } = mirror;
  transactions.isLogical = saved.isLogical ?? true;
  transactions.runningAtSnapshot = saved.seam &&
    {
      ...saved.seam,
      lsn: BigInt(saved.seam.lsn),
      firstLinkedLsn: BigInt(saved.seam.firstLinkedLsn),
    };
  for (const [subxid, top] of saved.tops) transactions.tops.set(subxid, top);
  for (const xid of saved.aborted) transactions.aborted.add(xid);
  for (const [multixact, xid] of saved.updaters) transactions.noteUpdater(multixact, xid);
  for (const [xid, activity] of saved.activity) mirror.rule.activity.set(xid, activity);
  for (const { tablespace, database, map, files } of saved.directories) {
    // The shared catalogs come first, so pg_database is whole by the first database's folder.
    if (database !== 0 && narrow) {
      mirror.scope = narrow(mirror);
      narrow = undefined;
    }
    mirror.storage.directory(tablespace, database).map = map && new Map(map);
    for (const { number, kind, createdLsn, pageCount, ...verdict } of files) {
      const file = mirror.storage.file({ tablespace, database, relNumber: number });
      file.createdLsn = optionalBigInt(createdLsn);
      if (kind) mirror.assign(file, { kind, ...verdict });
      for (let left = pageCount; left > 0; left -= PAGES_PER_FRAME) {
        loadPages(mirror, file.heap, nextFrame(!file.heap));
      }
    }
  }
  for (const xid of saved.prepared ?? transactions.writers) transactions.prepared.add(xid);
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

function optionalBigInt(text: string | undefined): bigint | undefined {
  return text === undefined ? undefined : BigInt(text);
}

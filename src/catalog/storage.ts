// The cluster's folders and relation files, as far as the WAL has shown them.

import type { Lsn } from "../wal/lsn.ts";
import type { Locator } from "../wal/record.ts";
import type { MirrorHeap } from "./heap.ts";

/** What a relation file holds. */
export type FileKind = "catalog" | "toastHeap" | "toastIndex" | "user";

/**
 * Why a file has its kind. `known`: a `pg_class` row, the relation map or its number says so.
 * `inferred`: the order of records says so, and the row or map that follows will be checked.
 * `guessed`: nothing says so, but the file may be a catalog's.
 */
export type Certainty = "known" | "inferred" | "guessed";

export class RelationFile implements Locator {
  /** Undefined until the first record for one of its pages. */
  kind: FileKind | undefined;
  certainty: Certainty = "known";
  /** For a catalog's file, the OID of the heap, TOAST table or index, where known. Otherwise 0. */
  catalogOid = 0;
  /** Its rows, if it is a mirrored catalog. */
  heap: MirrorHeap | undefined;
  /** Where the WAL created it. Undefined if that was before the WAL that we read. */
  createdLsn: Lsn | undefined;
  /** For the new file of a mapped catalog, until the map names it: the rewriting xid. Else 0. */
  rewriter = 0;

  constructor(readonly tablespace: number, readonly database: number, readonly relNumber: number) {}
}

/** One database's folder in one tablespace. Database 0 in tablespace 1664 is `global`. */
export class Directory {
  readonly files: Map<number, RelationFile> = new Map();
  /** File numbers by catalog OID. Only a database's default tablespace has a relation map. */
  map: ReadonlyMap<number, number> | undefined;
  /** Files that have a `rewriter`, oldest first. */
  rewrites: RelationFile[] = [];

  constructor(readonly tablespace: number, readonly database: number) {}

  /** The file of a mapped catalog. Until a rewrite, its number is the catalog's OID. */
  mappedNumber(oid: number): number {
    return this.map?.get(oid) ?? oid;
  }
}

const RECENT_FILES = 1024;

export class Storage {
  /** Changes whenever a file that had a kind loses it or gets another. */
  version = 0;
  readonly #databases = new Map<number, Map<number, Directory>>();
  /** Spares nearly every record three map look-ups. */
  readonly #recent = new Array<RelationFile | undefined>(RECENT_FILES).fill(undefined);

  get databases(): Iterable<number> {
    return this.#databases.keys();
  }

  /** The folders of one database, or of all. */
  directories(database?: number): Directory[] {
    if (database !== undefined) return [...this.#databases.get(database)?.values() ?? []];
    return [...this.databases].flatMap((oid) => this.directories(oid));
  }

  directory(tablespace: number, database: number): Directory {
    let directories = this.#databases.get(database);
    if (!directories) this.#databases.set(database, directories = new Map());
    let directory = directories.get(tablespace);
    if (!directory) directories.set(tablespace, directory = new Directory(tablespace, database));
    return directory;
  }

  dropDirectory(tablespace: number, database: number): void {
    const directories = this.#databases.get(database);
    directories?.delete(tablespace);
    if (directories?.size === 0) this.#databases.delete(database);
    this.#recent.fill(undefined);
    this.version++;
  }

  find({ tablespace, database, relNumber }: Locator): RelationFile | undefined {
    return this.#databases.get(database)?.get(tablespace)?.files.get(relNumber);
  }

  /** Finds a file, or starts to track it. */
  file(locator: Locator): RelationFile {
    const recent = this.#recent[locator.relNumber & (RECENT_FILES - 1)];
    const isHit = recent !== undefined && recent.relNumber === locator.relNumber &&
      recent.database === locator.database && recent.tablespace === locator.tablespace;
    return isHit ? recent : this.#lookUp(locator);
  }

  forget(locator: Locator): void {
    const file = this.find(locator);
    if (!file) return;
    const directory = this.directory(file.tablespace, file.database);
    directory.files.delete(file.relNumber);
    this.version++;
    if (file.rewriter) directory.rewrites = directory.rewrites.filter((other) => other !== file);
    this.#recent[file.relNumber & (RECENT_FILES - 1)] = undefined;
  }

  /** Redoes a file-by-file copy of a folder, which replaces the target. */
  copyDirectory(source: Directory, tablespace: number, database: number): void {
    this.dropDirectory(tablespace, database);
    this.directory(tablespace, database).map = source.map;
    for (const { relNumber, kind, certainty, catalogOid, heap } of source.files.values()) {
      if (kind === undefined) continue;
      const copy = this.file({ tablespace, database, relNumber });
      Object.assign(copy, { kind, certainty, catalogOid, heap: heap?.clone() });
    }
  }

  #lookUp({ tablespace, database, relNumber }: Locator): RelationFile {
    const { files } = this.directory(tablespace, database);
    let file = files.get(relNumber);
    if (!file) files.set(relNumber, file = new RelationFile(tablespace, database, relNumber));
    return this.#recent[relNumber & (RECENT_FILES - 1)] = file;
  }
}

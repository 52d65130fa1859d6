// Reads the mirror: one database's catalogs, as one transaction sees them.

import type { Layout } from "../wal/layouts.ts";
import type { Locator } from "../wal/record.ts";
import type { ExcludedColumns } from "./excluded_columns.ts";
import type { MirrorHeap } from "./heap.ts";
import type { Monetary } from "./monetary.ts";
import type { Row } from "./row_page.ts";
import {
  type ClassRow,
  type DatabaseRow,
  displayName,
  nameAt,
  oidAt,
  readClassRow,
  readDatabaseRow,
} from "./rows.ts";
import type { Column } from "./shape.ts";
import type { Directory, Storage } from "./storage.ts";
import { CatalogOid, GLOBAL_TABLESPACE, SYSTEM_CATALOGS } from "./system_catalogs.ts";
import type { Transactions } from "./transactions.ts";

/** The parts of the mirror that a view reads. */
export interface MirrorState {
  readonly layout: Layout;
  readonly storage: Storage;
  readonly transactions: Transactions;
  readonly monetary?: Monetary;
  readonly excludedColumns?: ReadonlyMap<number, ExcludedColumns>;
  readonly defaults?: MirrorDefaults;
}

/** What a mirror has of columns' defaults. */
export interface MirrorDefaults {
  /** False if an earlier release first made the mirror, without the catalogs that hold them. */
  areHeld: boolean;
  /**
   * Returns a table's columns with their defaults, and notes the OIDs that those depend on. Printing them
   * takes time, so src/defaults sets this only if the output has them.
   */
  add?(columns: Column[], table: number, view: CatalogView, dependencies: Set<number>): Column[];
}

/** Stands for the xid of a viewer that sees every open transaction's changes. */
export const EVERYONE = -1;

/**
 * Whether an open xid is the viewer's own. `object` is the same for all writers of the rows that one key
 * finds in one catalog, such as a table's columns or an enum's labels.
 */
export type IsOwn = (xid: number, object: string) => boolean;

/** Any member of a transaction, 0 for an outsider, {@link EVERYONE}, or a test for the viewer's own xids. */
export type Viewer = number | IsOwn;

/** Valid until the mirror takes its next record. */
export class CatalogView {
  readonly layout: Layout;
  readonly #state: MirrorState;
  readonly #viewer: Viewer;
  readonly #heaps = new Map<number, MirrorHeap[]>();

  constructor(state: MirrorState, readonly database: number, viewer: Viewer = 0) {
    this.layout = state.layout;
    this.#state = state;
    this.#viewer = typeof viewer === "number" ? state.transactions.topOf(viewer) : viewer;
  }

  /** The folder with the database's relation map and mapped catalogs. */
  get defaultDirectory(): Directory | undefined {
    const candidates = this.#state.storage.directories(this.database).filter(({ map }) => map);
    // There are two while ALTER DATABASE SET TABLESPACE runs, and after one that was cut short.
    if (candidates.length < 2) return candidates[0];
    const [row] = this.rows(CatalogOid.database, this.database);
    const named = row && readDatabaseRow(row).tablespace;
    return candidates.find(({ tablespace }) => tablespace === named) ?? candidates[0];
  }

  get monetary(): Monetary | undefined {
    return this.#state.monetary;
  }

  get excludedColumns(): ExcludedColumns | undefined {
    return this.#state.excludedColumns?.get(this.database);
  }

  get defaults(): MirrorDefaults | undefined {
    return this.#state.defaults;
  }

  /** The visible rows with this key. */
  rows(catalog: number, key: number): Row[] {
    return this.#visible(catalog, key, (heap) => heap.find(key));
  }

  /** The rows with this key that any open transaction has seen, visible now or not. */
  versions(catalog: number, key: number): Row[] {
    return this.#heapsOf(catalog).flatMap((heap) => heap.find(key));
  }

  /** The visible rows with this key, and those that the viewer's transaction has replaced. */
  history(catalog: number, key: number): Row[] {
    return this.versions(catalog, key)
      .filter(({ xmin }) => xmin === 0 || this.#isOwn(xmin, catalog, key));
  }

  rowsBySecondKey(catalog: number, key: number): Row[] {
    return this.#visible(catalog, key, (heap) => heap.findBySecondKey(key));
  }

  *allRows(catalog: number): Generator<Row> {
    for (const row of this.#heapsOf(catalog)[0]?.rows() ?? []) {
      if (this.#sees(row, catalog)) yield row;
    }
  }

  /** The visible rows whose keys pass a test, which is much quicker than reading all rows. */
  rowsWhere(catalog: number, test: (key: number) => boolean): Row[] {
    const rows = [...this.#heapsOf(catalog)[0]?.select(test) ?? []];
    return rows.filter((row) => this.#sees(row, catalog));
  }

  databases(): DatabaseRow[] {
    return Array.from(this.allRows(CatalogOid.database), readDatabaseRow);
  }

  relation(oid: number): ClassRow | undefined {
    const [row] = this.rows(CatalogOid.class, oid);
    return row && readClassRow(row, this.layout);
  }

  /** The tables that this one is a partition of, or inherits from, directly. */
  parentsOf(oid: number): number[] {
    return this.rows(CatalogOid.inherits, oid).map(parentIn);
  }

  /** Whether a table has partitions or children. This scans all of `pg_inherits`. */
  hasChildren(oid: number): boolean {
    for (const link of this.allRows(CatalogOid.inherits)) if (parentIn(link) === oid) return true;
    return false;
  }

  /** The relation whose file has this number, in any tablespace unless one is given. */
  relationInFile(number: number, tablespace?: number): ClassRow | undefined {
    return this.rowsBySecondKey(CatalogOid.class, number)
      .map((row) => readClassRow(row, this.layout))
      // Temporary relations' files have numbers of their own, and are never logged.
      .filter((row) => row.persistence !== "t")
      .find((row) => tablespace === undefined || this.locatorOf(row).tablespace === tablespace);
  }

  /** Where a relation's pages are. The number is 0 if it has none. */
  locatorOf({ oid, fileNumber, tablespace }: ClassRow): Locator {
    const isShared = tablespace === GLOBAL_TABLESPACE;
    const directory = isShared ? this.#global : this.defaultDirectory;
    return {
      tablespace: tablespace || (directory?.tablespace ?? 0),
      database: isShared ? 0 : this.database,
      relNumber: fileNumber || (directory?.map?.get(oid) ?? 0),
    };
  }

  /** `schema.name`, for reports. */
  qualifiedName({ namespace, name }: ClassRow): string {
    const [schema] = this.rows(CatalogOid.namespace, namespace);
    return (schema ? `${displayName(nameAt(schema, 4))}.` : "") + displayName(name);
  }

  get #global(): Directory {
    return this.#state.storage.directory(GLOBAL_TABLESPACE, 0);
  }

  #isOwn(xid: number, catalog: number, key?: number): boolean {
    const viewer = this.#viewer;
    if (typeof viewer === "function") return viewer(xid, `${catalog}/${key ?? `by ${xid}`}`);
    return viewer === EVERYONE || this.#state.transactions.topOf(xid) === viewer;
  }

  #sees({ xmin, xmax }: Row, catalog: number, key?: number): boolean {
    return (xmin === 0 || this.#isOwn(xmin, catalog, key)) &&
      (xmax === 0 || !this.#isOwn(xmax, catalog, key));
  }

  #visible(catalog: number, key: number, search: (heap: MirrorHeap) => Row[]): Row[] {
    for (const heap of this.#heapsOf(catalog)) {
      const rows = search(heap).filter((row) => this.#sees(row, catalog, key));
      if (rows.length > 0) return rows;
    }
    return [];
  }

  #heapsOf(catalog: number): MirrorHeap[] {
    let heaps = this.#heaps.get(catalog);
    if (!heaps) {
      heaps = this.#findHeaps(catalog).filter((heap) => !!heap);
      this.#heaps.set(catalog, heaps);
    }
    return heaps;
  }

  /** A catalog's heap. While a rewrite copies it, {@link EVERYONE} gets the new heap and then the old. */
  #findHeaps(catalog: number): (MirrorHeap | undefined)[] {
    const { storage, transactions } = this.#state;
    const { isMapped, isShared } = SYSTEM_CATALOGS.get(catalog) ?? {};
    const directory = isShared ? this.#global : this.defaultDirectory;
    if (!isMapped) {
      const row = this.relation(catalog);
      return [row ? storage.find(this.locatorOf(row))?.heap : directory?.files.get(catalog)?.heap];
    }
    const current = directory?.files.get(directory.mappedNumber(catalog))?.heap;
    // A transaction that rewrites a mapped catalog reads the new file long before the map names it.
    const rewritten = directory?.rewrites.findLast(({ catalogOid, rewriter }) =>
      catalogOid === catalog && transactions.isWriter(rewriter) && this.#isOwn(rewriter, catalog)
    )?.heap;
    return this.#viewer === EVERYONE ? [rewritten, current] : [rewritten ?? current];
  }
}

/** `inhparent` of a row of `pg_inherits`. */
function parentIn(link: Row): number {
  return oidAt(link, 4);
}

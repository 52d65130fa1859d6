// What the classifier says of each record.

import type { TableShape } from "../catalog/shape.ts";
import type { WalBatch } from "../wal/batch.ts";
import type { Locator } from "../wal/record.ts";
import type { Boundary } from "./boundaries.ts";
import type { Definitions } from "./definitions.ts";

/**
 * What a record is about.
 *
 * @example Count the records of catalogs
 * ```ts
 * import { type ClassifiedBatch, RecordClass } from "@walsieve/walsieve";
 *
 * const count = ({ classes }: ClassifiedBatch) =>
 *   classes.filter((each) => each === RecordClass.catalog).length;
 * ```
 */
export const RecordClass = {
  /** The cluster as a whole: checkpoints, commits, file creation and the like. */
  special: 0,
  /** A system catalog's pages. Statistics and large objects are dropped unless they are asked for. */
  catalog: 1,
  /** The pages of any other relation, TOAST included. */
  user: 2,
  /** No page: logical messages and hints for logical decoding. */
  empty: 3,
} as const;

export const CLASS_NAMES = Object.keys(RecordClass) as readonly (keyof typeof RecordClass)[];

/**
 * Who needs a record. `both` is the other two together, so a route can be tested with `&`.
 *
 * @example Ask whether a standby gets a record
 * ```ts
 * import { type ClassifiedBatch, Route } from "@walsieve/walsieve";
 *
 * const isKept = ({ routes }: ClassifiedBatch, index: number) => routes[index] & Route.shadow;
 * ```
 */
export const Route = {
  /** Nobody: it becomes a NOOP. */
  none: 0,
  /** A standby: it keeps its bytes. */
  shadow: 1,
  /** The row decoder. It becomes a NOOP. */
  decoder: 2,
  /** A TOAST chunk that is kept and decoded. */
  both: 3,
} as const;

/**
 * Flags that say more about a record.
 *
 * @example Ask whether any record was kept on a guess
 * ```ts
 * import { type ClassifiedBatch, Note } from "@walsieve/walsieve";
 *
 * const hasGuess = ({ notes }: ClassifiedBatch) => notes.some((note) => note & Note.guessed);
 * ```
 */
export const Note = {
  /** It is for the decoder, and its transaction has changed the followed database's catalogs. */
  deferred: 1,
  /** It is kept because its file could not be identified. */
  guessed: 2,
  /** It replaces a relation map. */
  relmapUpdate: 4,
  /** It writes a `pg_class` row that was read whole. */
  classDecoded: 8,
  /** It updates a `pg_class` row whose end is in an old row that we never saw. */
  classUndecoded: 16,
  /** It updates a `pg_class` row whose start, with the OID, is in an old row that we never saw. */
  classOidInPrefix: 32,
  /** It is a subtransaction's first, and names the top transaction. */
  linksSubtransaction: 64,
  /** The record is dropped because its catalog holds statistics or large objects. */
  sieved: 128,
} as const;

/**
 * A batch with a class and a route for each record. The arrays are parallel to `offsets`.
 *
 * @example Find the tables whose rows a batch changes
 * ```ts
 * import type { ClassifiedBatch } from "@walsieve/walsieve";
 *
 * const oidsIn = ({ shapes }: ClassifiedBatch) => new Set(shapes.flatMap((s) => s?.oid ?? []));
 * ```
 */
export interface ClassifiedBatch extends WalBatch {
  /** Values of {@link RecordClass}. */
  readonly classes: Uint8Array;
  /** Values of {@link Route}. */
  readonly routes: Uint8Array;
  /** Bits of {@link Note}. */
  readonly notes: Uint8Array;
  /** For a record routed to the decoder, its table as of that record. It needs a catalog. */
  readonly shapes: readonly (TableShape | undefined)[];
  /**
   * The indexes of the records that are routed to the decoder, in order. One that has the type, the file
   * and the shape of an earlier one may be left out, as most are.
   */
  readonly distinctRows: readonly number[];
  /** Whether all its records were written at `wal_level=logical`. */
  readonly isLogical: boolean;
  /** The tables of each TRUNCATE, by record index. Below `logical`, each table has a record of its own. */
  readonly truncated: ReadonlyMap<number, readonly (TableShape | undefined)[]>;
  /** The dropped records that become images of empty indexes instead of NOOPs, by record index. */
  readonly emptiedIndexes?: ReadonlyMap<number, readonly Locator[]>;
  /** The points in the batch at which the followed database's schema changes. */
  readonly boundaries: readonly Boundary[];
  /** What each commit makes of the definitions of that database's tables, by record index. */
  readonly definitions?: ReadonlyMap<number, Definitions>;
  /** The followed database at the start of the batch, unless the catalogs do not have it yet. */
  readonly database?: Database;
  /** The followed database after each commit that creates or renames it, by record index. */
  readonly databaseChanges?: ReadonlyMap<number, Database>;
}

/**
 * A database, as its row in `pg_database` describes it at one point of the WAL.
 *
 * @example Name a database in a log
 * ```ts
 * import type { Database } from "@walsieve/walsieve";
 *
 * const describe = ({ name, oid }: Database) => `${name} (OID ${oid})`;
 * ```
 */
export interface Database {
  /** Its OID, which a rename does not change. */
  readonly oid: number;
  /** `datname`. */
  readonly name: string;
  /** The id of its encoding. */
  readonly encoding: number;
}

/** The followed database as of one record. It is the same object until the database is renamed. */
export function databaseAt(batch: ClassifiedBatch, index: number): Database | undefined {
  let { database } = batch;
  if (!batch.databaseChanges) return database;
  for (const [changedAt, changed] of batch.databaseChanges) {
    if (changedAt <= index) database = changed;
  }
  return database;
}

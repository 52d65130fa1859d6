// The user's choice of tables and columns by patterns, which is the same for every destination.

import { usageError } from "../base/errors.ts";
import { ExcludedColumns } from "../catalog/excluded_columns.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { type ColumnPattern, columnPattern, tablePattern } from "../catalog/name_pattern.ts";
import { nameForMessage } from "../values/encoding.ts";
import { type DatabaseName, TableList } from "./table_list.ts";

/** Options that choose tables and columns. Patterns are written as for pg_dump. */
export interface PatternOptions {
  /** Only the tables that match, with their partitions and children. */
  tablePatterns?: readonly string[];
  /** All tables but those that match. */
  excludeTablePatterns?: readonly string[];
  /** Columns to leave out, each as `table.column`. Each stays left out when it is renamed. */
  excludeColumns?: readonly string[];
}

/** Each database that it serves must be given to {@link bind} before any table is asked about. */
export class Choice {
  readonly named: TableList | undefined;
  readonly excluded: TableList | undefined;
  /** The patterns of the columns to leave out. */
  readonly columns: readonly string[];
  /** All of it, as on a command line. */
  readonly flags: readonly string[];
  readonly #columns: readonly ColumnPattern[];
  /** The names of the databases, by OID. One that the catalog lacks is under `undefined`. */
  readonly #databases = new Map<number | undefined, string>();

  /** What patterns call a database. */
  readonly databaseName: DatabaseName = (oid) =>
    this.#databases.get(oid) ?? this.#databases.get(undefined);

  constructor(options: PatternOptions = {}) {
    const { tablePatterns = [], excludeTablePatterns = [], excludeColumns = [] } = options;
    [this.named, this.excluded] = [tablePatterns, excludeTablePatterns].map((texts) =>
      texts.length > 0
        ? TableList.ofDumpPatterns(texts.map(tablePattern), this.databaseName)
        : undefined
    );
    this.columns = [...new Set(excludeColumns)];
    this.#columns = this.columns.map(columnPattern);
    this.flags = [
      ...tablePatterns.map((text) => `--table ${text}`),
      ...excludeTablePatterns.map((text) => `--exclude-table ${text}`),
      ...this.columns.map((text) => `--exclude-column ${text}`),
    ];
  }

  /** Learns what patterns call a database. Without an OID, it is one that the catalog lacks. */
  learnName(oid: number | undefined, name: string): void {
    this.#databases.set(oid, name);
  }

  /**
   * Learns a database's name, and makes the mirror exclude these columns in it, and no others. No shape
   * may have been cached yet.
   *
   * @param database By OID, or by a name that the catalog has or that the WAL goes on to create.
   * @param name What patterns call it, if it may have been renamed since they were written.
   * @returns The patterns of columns that are new to the mirror.
   */
  bind(mirror: Mirror, database: number | string, name?: string): string[] {
    const row = mirror.view(0).databases()
      .find((each) => each.oid === database || each.name === database);
    name ??= row?.name ?? `${database}`;
    this.learnName(row?.oid, name);
    if (!row) {
      if (this.columns.length === 0) return [];
      throw usageError(
        `Columns cannot be left out of database ${database}, which the catalog does not have`,
        "Use a catalog from after the database was created",
      );
    }
    const columns = this.#columns.filter((each) => (each.database ?? name) === name)
      .map(({ text }) => text);
    const known = new Map(mirror.excludedColumns.get(row.oid)?.saved);
    mirror.excludedColumns.delete(row.oid);
    if (columns.length === 0) return [];
    const marks = columns.map((text) => [text, known.get(text) ?? []] as const);
    const excluded = new ExcludedColumns(marks, nameForMessage);
    excluded.markAll(mirror.view(row.oid));
    mirror.excludedColumns.set(row.oid, excluded);
    return columns.filter((text) => !known.has(text));
  }
}

// Reads any system catalog as of the target, by the names of its columns, which are alike in all majors.
//
// The mirror has only what decoding needs. The other catalogs are recovered like a user's table. As in
// src/catalog/sql_names.ts, a string here has one character for each byte.

import { ByteWriter } from "../../../base/byte_writer.ts";
import { remember } from "../../../base/remember.ts";
import { ShapeBuilder } from "../../../catalog/shape_builder.ts";
import { nameOfBytes, TypeOid } from "../../../catalog/sql_names.ts";
import { Action, Entry, EntryCursor } from "../../../decode/entry.ts";
import { Presence, RowText } from "../../../decode/row_text.ts";
import { textOfBytes } from "../../../defaults/constants.ts";
import type { Recovery } from "../../../restore/recovery.ts";

/** The mirror has every byte of these, and finds rows by their first column, or an enum's second. */
const MIRRORED = {
  pg_attribute: 1249,
  pg_class: 1259,
  pg_enum: 3501,
  pg_inherits: 2611,
  pg_range: 3541,
} as const;

const RECOVERED = {
  pg_am: 2601,
  pg_attrdef: 2604,
  pg_collation: 3456,
  pg_constraint: 2606,
  pg_depend: 2608,
  pg_description: 2609,
  pg_extension: 3079,
  pg_index: 2610,
  pg_language: 2612,
  pg_namespace: 2615,
  pg_opclass: 2616,
  pg_partitioned_table: 3350,
  pg_policy: 3256,
  pg_proc: 1255,
  pg_publication: 6104,
  pg_publication_rel: 6106,
  pg_rewrite: 2618,
  pg_seclabel: 3596,
  pg_sequence: 2224,
  pg_statistic_ext: 3381,
  pg_tablespace: 1213,
  pg_trigger: 2620,
  pg_type: 1247,
} as const;

export const CATALOG_OIDS = { ...MIRRORED, ...RECOVERED } as const;
export const RECOVERED_CATALOGS: readonly number[] = Object.values(RECOVERED);
export type CatalogName = keyof typeof CATALOG_OIDS;

/** Columns that can be large, and that no script has. */
const UNREAD = ["attmissingval", "ev_action", "ev_qual"];
const REGPROC = 24;

/** A column that is NULL, or that this major lacks, reads as "", 0, false or an empty list. */
export class CatalogRow {
  constructor(private readonly values: ReadonlyMap<string, string>) {}

  get oid(): number {
    return this.number("oid");
  }

  has(column: string): boolean {
    return this.values.has(column);
  }

  text(column: string): string {
    return this.values.get(column) ?? "";
  }

  number(column: string): number {
    return Number(this.text(column));
  }

  flag(column: string): boolean {
    return this.text(column) === "t";
  }

  /** The elements of an array or a vector of integers. */
  numbers(column: string): number[] {
    return Array.from(this.text(column).replace(/^.*=/, "").match(/-?\d+/g) ?? [], Number);
  }

  /** The elements of an array with one dimension. */
  texts(column: string): string[] {
    const list = this.text(column).replace(/^[^{]*\{/, "");
    return Array.from(
      list.matchAll(/"((?:[^"\\]|\\[^])*)"|[^,}]+/g),
      ([bare, quoted]) => quoted?.replace(/\\([^])/g, "$1") ?? bare,
    );
  }
}

export class Catalogs {
  readonly #recovery: Recovery;
  readonly #builder: ShapeBuilder;
  readonly #texts = new Map<CatalogName, RowText>();
  /** The stored rows of each recovered catalog that has been read. Few of them are ever printed. */
  readonly #entries = new Map<CatalogName, ByteWriter>();
  /** By catalog and column, where the rows with each value start among those. */
  readonly #indexes = new Map<string, Map<number, number[]>>();
  readonly #cursor = new EntryCursor();
  readonly #scratch = new ByteWriter();
  readonly #printed = new ByteWriter();

  /** {@link RECOVERED_CATALOGS} must have been recovered. */
  constructor(recovery: Recovery) {
    this.#recovery = recovery;
    // A function is wanted by its OID, which also spares naming all of them.
    const oid = new ShapeBuilder(recovery.view).type(TypeOid.oid);
    this.#builder = new ShapeBuilder(recovery.view, undefined, new Map([[REGPROC, oid]]));
  }

  /** The rows of a mirrored catalog with this key. */
  keyed(catalog: keyof typeof MIRRORED, key: number): CatalogRow[] {
    const entry = this.#scratch;
    return this.#recovery.view.rows(MIRRORED[catalog], key).map(({ tuple }) => {
      entry.clear();
      entry.append(new Uint8Array(Entry.bytes));
      entry.append(tuple);
      entry.view.setInt32(Entry.size, entry.length, true);
      entry.view.setInt32(Entry.action, Action.insert, true);
      entry.view.setInt32(Entry.newBytes, tuple.length, true);
      return this.#rowAt(catalog, entry, 0);
    });
  }

  /** The rows of a recovered catalog that have this OID in a column. */
  where(catalog: keyof typeof RECOVERED, column: string, oid: number): CatalogRow[] {
    const entries = remember(this.#entries, catalog, () => this.#load(catalog));
    const index = remember(
      this.#indexes,
      `${catalog}.${column}`,
      () => this.#index(catalog, column, entries),
    );
    return index.get(oid)?.map((at) => this.#rowAt(catalog, entries, at)) ?? [];
  }

  #textOf(catalog: CatalogName): RowText {
    return remember(this.#texts, catalog, () => {
      const { view } = this.#recovery;
      const shape = this.#builder.table(view.relation(CATALOG_OIDS[catalog])!);
      const columns = shape.columns.map((column) =>
        UNREAD.includes(nameOfBytes(column.name)) ? { ...column, isExcluded: true } : column
      );
      return new RowText({ ...shape, columns }, view.layout.major, { rawEncoding: true });
    });
  }

  #load(catalog: CatalogName): ByteWriter {
    const all = new ByteWriter();
    for (const block of this.#recovery.rows(this.#textOf(catalog).shape)) {
      all.append(block.written());
    }
    return all;
  }

  #index(catalog: CatalogName, name: string, entries: ByteWriter): Map<number, number[]> {
    const text = this.#textOf(catalog);
    const column = text.columns.find((each) => nameOfBytes(each.name) === name)!;
    const index = new Map<number, number[]>();
    const cursor = this.#cursor.open(entries.bytes, entries.view, entries.length);
    let at = 0;
    const add = (_bytes: Uint8Array, view: DataView, start: number): boolean =>
      remember(index, view.getUint32(start, true), () => []).push(at) > 0;
    for (; cursor.next(); at = cursor.nextStart) {
      text.open(cursor, false);
      text.read(column, add);
    }
    return index;
  }

  #rowAt(catalog: CatalogName, entries: ByteWriter, at: number): CatalogRow {
    const text = this.#textOf(catalog);
    const cursor = this.#cursor.open(entries.bytes, entries.view, entries.length);
    cursor.nextStart = at;
    cursor.next();
    text.open(cursor, false);
    const values = new Map<string, string>();
    for (const column of text.columns) {
      if (text.presence(column) === Presence.null) continue;
      this.#printed.clear();
      text.print(column, this.#printed);
      values.set(nameOfBytes(column.name), textOfBytes(this.#printed.written()));
    }
    return new CatalogRow(values);
  }
}

// Locks tables on the source, and checks that they are still as the stream knows them.

import type { TableShape } from "../catalog/shape.ts";
import type { Connection } from "../pg/connection.ts";
import { quoteLiteral } from "../pg/quote.ts";
import { NotYet } from "./range_session.ts";

/** A table as it is at the stream's position. */
export interface KnownTable {
  readonly shape: TableShape;
  /** The `relNumber` of its file. */
  readonly file: number;
}

export interface LockedTable {
  /** Quoted and qualified. */
  readonly name: string;
  /** A query that has this condition fails if the name has gone to another table, as with its schema. */
  readonly condition: string;
  readonly blocks: number;
  /** The planner's estimate. */
  readonly rows: number;
  readonly toast: { readonly oid: number; readonly name: string; readonly blocks: number };
}

const NAME = "format('%I.%I', nspname, relname)";
const TABLES = "pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ANY ($1)";
const blocksOf = (oid: string): string =>
  `pg_relation_size(${oid}) / current_setting('block_size')::int`;

const DESCRIBE = `
  SELECT c.oid, ${NAME}, pg_relation_filenode(c.oid), reltuples::int8,
    (SELECT string_agg(atttypid || ' ', '' ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0),
    ${blocksOf("c.oid")}, reltoastrelid, reltoastrelid::regclass, ${blocksOf("reltoastrelid")}
  FROM ${TABLES}`;

/**
 * Begins a transaction, and leaves it open. A table is left out of the result if the source has dropped,
 * rewritten or altered it beyond the stream's position. Columns that have only been added do not count.
 */
export async function lockTables(
  connection: Connection,
  tables: readonly KnownTable[],
): Promise<Map<number, LockedTable>> {
  const known = new Map(tables.map((table) => [table.shape.oid, table]));
  const oids = `{${[...known.keys()]}}`;
  const named = await connection.query(`SELECT c.oid, ${NAME}, relispopulated FROM ${TABLES}`, [
    oids,
  ]);
  const names = new Map(named.map(([oid, name]) => [oid, name]));
  // LOCK does not take materialized views. One that is not populated cannot be read, and has no blocks.
  const reads = named.filter(([, , isPopulated]) => isPopulated === "t")
    .map(([, name]) => `SELECT FROM ONLY ${name} LIMIT 0`);
  await connection.query(["BEGIN READ ONLY", ...reads].join("; "));
  const locked = new Map<number, LockedTable>();
  for (const row of await connection.query(DESCRIBE, [oids])) {
    const [oid, name, file, rows, types, blocks, toast, toastName, toastBlocks] = row;
    if (name !== names.get(oid)) throw new NotYet("DDL on it to end");
    const table = known.get(Number(oid))!;
    if (Number(file) !== table.file || !(types ?? "").startsWith(typesOf(table.shape))) continue;
    locked.set(Number(oid), {
      name: name!,
      condition: `1 / (${quoteLiteral(name!)}::regclass::oid = '${oid}')::int = 1`,
      blocks: Number(blocks),
      rows: Math.max(0, Number(rows)),
      toast: { oid: Number(toast), name: toastName!, blocks: Number(toastBlocks) },
    });
  }
  return locked;
}

/** A dropped column has type 0. */
function typesOf({ columns }: TableShape): string {
  return columns.map(({ type }) => `${type?.oid ?? 0} `).join("");
}

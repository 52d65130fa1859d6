// What a transaction's DDL does to a copy that is kept by table name, as a consumer of lines keeps it.
//
// DDL moves rows with no row record. DROP TABLE takes them from their name, a rename or ATTACH
// PARTITION brings them to one, and a new column's default changes them all. Rows that leave can be
// told as a truncate. Rows that arrive or change are not in the WAL, and only a load can supply them.

import type { TableShape } from "../catalog/shape.ts";
import { nameOfBytes } from "../catalog/sql_names.ts";
import type { Definition, Definitions } from "../classify/definitions.ts";
import { printsOldRowsAlike } from "../schema/difference.ts";
import type { TableUse } from "./open_transaction.ts";

/** How a consumer tells tables apart. By default it goes by schema and name. */
export interface NameParts {
  /** Set if it goes by a table's name alone, without the schema. */
  readonly omitsSchemas?: boolean;
  /** Set if it keeps a partition under its root, so that ATTACH and DETACH move rows as a rename does. */
  readonly namesRoots?: boolean;
}

/** Which tables a consumer gets, and how it tells them apart. */
export interface Naming extends NameParts {
  readonly selects: (table: TableShape) => boolean;
}

/** A name that no longer holds the rows that a table had under it. */
export interface Departure {
  /** The table as it was under that name. */
  readonly shape: TableShape;
  /** Whether only its schema has changed, which means nothing to a consumer that omits schemas. */
  readonly keepsBareName: boolean;
}

/** A chosen table that has rows or values which its name was never given. */
export interface IncompleteTable {
  readonly shape: TableShape;
  /** Whether rows came to its name without WAL, or a change of columns altered its old rows. */
  readonly cause: "name" | "columns";
}

export interface DdlEffects {
  readonly departures: readonly Departure[];
  readonly incomplete: readonly IncompleteTable[];
}

/** The key under which a consumer holds a table's rows. */
export function keyOf(
  table: Pick<TableShape, "schema" | "name"> & Partial<Pick<TableShape, "ancestors">>,
  { omitsSchemas, namesRoots }: NameParts = {},
): string {
  // No name has a NUL in it.
  const key = `${omitsSchemas ? "" : nameOfBytes(table.schema)}\0${nameOfBytes(table.name)}`;
  const root = namesRoots && table.ancestors?.at(-1);
  return root ? `${key}\0${keyOf(root)}` : key;
}

/** The key of a table's name without its schema. */
export function bareKeyOf(table: Pick<TableShape, "schema" | "name">): string {
  return keyOf(table, { omitsSchemas: true });
}

/** Removes the schema from a key that {@link keyOf} made. */
export function bareKey(key: string): string {
  return key.slice(key.indexOf("\0"));
}

/**
 * @param uses The chosen tables whose rows the transaction changed, as they were at the time.
 * @param skipped The tables whose rows it changed while they were not chosen.
 */
export function ddlEffects(
  naming: Naming,
  definitions: Definitions,
  uses: readonly TableUse[],
  skipped: ReadonlySet<number> | undefined,
): DdlEffects {
  const usesOf = Map.groupBy(uses, ({ shape }) => shape.oid);
  const departures: Departure[] = [];
  const incomplete: IncompleteTable[] = [];
  const kept: TableShape[] = [];
  const untouched: TableShape[] = [];
  const { before, tables, dropped, unlogged } = definitions;
  const oids = new Set([...before.keys(), ...tables.keys(), ...dropped, ...unlogged]);
  // The order must be the same in every run, since a repeated transaction must give the same lines.
  for (const oid of [...oids].sort((a, b) => a - b)) {
    // A commit that may concern any table leaves most of them with the very same shape.
    const { shape: current, hasNewFile } = tables.get(oid) ?? {};
    const isUntouched = current === before.get(oid) && !hasNewFile && !usesOf.has(oid) &&
      !skipped?.has(oid);
    if (isUntouched) {
      if (current) untouched.push(current);
      continue;
    }
    const chosen = (shape?: TableShape): TableShape | undefined =>
      shape && naming.selects(shape) ? shape : undefined;
    const [old, final] = [chosen(before.get(oid)), chosen(tables.get(oid)?.shape)];
    const history = { old, uses: usesOf.get(oid) ?? [], hasSkipped: skipped?.has(oid) ?? false };
    departures.push(...departuresOf(history, final, tables.get(oid), naming));
    const cause = final && whyIncomplete(history, tables.get(oid)!, naming);
    if (cause) incomplete.push({ shape: final, cause });
    else if (final) kept.push(final);
  }
  if (departures.length > 0) {
    for (const shape of untouched) if (naming.selects(shape)) kept.push(shape);
  }
  for (const shape of sharedTheirName(kept, departures, before, uses, naming)) {
    incomplete.push({ shape, cause: "name" });
  }
  return { departures, incomplete };
}

/** What one transaction did to one table. */
interface History {
  /** Its shape before the transaction, if it was chosen then. */
  readonly old: TableShape | undefined;
  readonly uses: readonly TableUse[];
  readonly hasSkipped: boolean;
}

function departuresOf(
  { old, uses }: History,
  final: TableShape | undefined,
  definition: Definition | undefined,
  { namesRoots }: Naming,
): Departure[] {
  const shapes = [
    ...old ? [old] : [],
    ...uses.filter((use) => use.hasRows).map((use) => use.shape),
  ];
  const names = new Map(shapes.map((shape) => [keyOf(shape, { namesRoots }), shape]));
  // A rewrite that gives no rows leaves no record, nor does TRUNCATE while a table is unlogged.
  const isEmptied = final && definition!.isEmpty && (final.kind === "m" || uses.length === 0);
  if (final && !isEmptied) names.delete(keyOf(final, { namesRoots }));
  return Array.from(names.values(), (shape) => ({
    shape,
    keepsBareName: !!final && !isEmptied && bareKeyOf(shape) === bareKeyOf(final),
  }));
}

function whyIncomplete(
  { old, uses, hasSkipped }: History,
  { shape: final, isNew, isEmpty, hasNewFile }: Definition,
  naming: Naming,
): IncompleteTable["cause"] | undefined {
  const hasFinalName = (shape: TableShape): boolean =>
    keyOf(shape, naming) === keyOf(final, naming);
  if (hasSkipped || !uses.every(({ shape }) => hasFinalName(shape))) return "name";
  if (isEmpty) return undefined;
  const written = uses.filter(({ hasRows }) => hasRows).map(({ shape }) => shape);
  // The other uses are truncates and rewrites, which replace all the rows that the table had.
  const keepsOldRows = !isNew && written.length === uses.length;
  if (keepsOldRows && !(old && hasFinalName(old))) return "name";
  // A concurrent refresh may have filled a file that a plain refresh had left empty.
  if (keepsOldRows && final.kind === "m" && hasNewFile && written.length > 0) return "name";
  const earlier = keepsOldRows ? [old!, ...written] : written;
  // CLUSTER writes a new column's default into the rows, unseen, and the catalog then forgets it.
  const mayHideDefaults = hasNewFile && keepsOldRows;
  const isAlike = earlier.every((shape) => printsOldRowsAlike(shape, final, mayHideDefaults));
  return isAlike ? undefined : "columns";
}

/**
 * Finds the tables whose name another table held during the transaction. The truncate for that other
 * table goes by name, so it removes their rows from the consumer too.
 */
function sharedTheirName(
  kept: readonly TableShape[],
  departures: readonly Departure[],
  before: Definitions["before"],
  uses: readonly TableUse[],
  naming: Naming,
): TableShape[] {
  const nameOf = (shape: TableShape): string => keyOf(shape, naming);
  const leavers = Map.groupBy(departures.map(({ shape }) => shape), nameOf);
  return kept.filter((table) => {
    const name = nameOf(table);
    if (!leavers.get(name)?.some(({ oid }) => oid !== table.oid)) return false;
    // The tables that have had rows under this name, in order.
    const holders = [before.get(table.oid), ...uses.map(({ shape }) => shape)]
      .flatMap((shape) => shape && nameOf(shape) === name ? [shape.oid] : []);
    const first = holders.indexOf(table.oid);
    return first >= 0 && holders.slice(first).some((oid) => oid !== table.oid);
  });
}

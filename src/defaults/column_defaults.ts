// Gives the columns of a mirror's shapes their defaults, from the rows of `pg_attrdef`.

import { concat } from "../base/bytes.ts";
import { WalsieveError } from "../base/errors.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { Row } from "../catalog/row_page.ts";
import type { Column, ColumnDefault, NamedTable } from "../catalog/shape.ts";
import { bytesOfName } from "../catalog/sql_names.ts";
import { CatalogOid } from "../catalog/system_catalogs.ts";
import type { CatalogView } from "../catalog/view.ts";
import {
  EXTERNAL_HEADER,
  inflateDatum,
  isCompressed,
  readToastPointer,
  varlenaEnd,
  varlenaHeaderBytes,
} from "../heap/varlena.ts";
import { nameForMessage } from "../values/encoding.ts";
import { CatalogNames } from "./catalog_names.ts";
import { textOfBytes } from "./constants.ts";
import { deparse } from "./deparser.ts";
import { parseNodeTree, Unprintable } from "./node_tree.ts";

/** Offsets in `pg_attrdef`. `adbin` is at `tree`, or at `alignedTree` if its header has four bytes. */
const Default = { column: 8, tree: 10, alignedTree: 12 } as const;
/** Offsets in a TOAST table. */
const Chunk = { sequence: 4, data: 8 } as const;

/** Has the shapes that are built from now on come with defaults. Throws if the mirror lacks them. */
export function addDefaultsToShapes({ defaults }: Mirror): void {
  if (!defaults.areHeld) {
    throw new WalsieveError(
      "CATALOG_TOO_OLD",
      "Option include-default needs the columns' defaults, and this snapshot or state was first " +
        "made by an earlier release, which did not keep them",
      "Leave the option out, or give --catalog a base backup or a new snapshot. A state must " +
        "start afresh, with `walsieve drop` and a new run",
    );
  }
  defaults.add = withDefaults;
}

/** A column's default in the database's encoding, if it has one. Throws if that cannot be printed. */
export function defaultOf(column: Column, table: NamedTable): Uint8Array | undefined {
  if (!column.default || "expression" in column.default) return column.default?.expression;
  const [schema, name, columnName] = [table.schema, table.name, column.name]
    .map((part) => nameForMessage(part, table.encoding));
  throw new WalsieveError(
    "DEFAULT_UNPRINTABLE",
    `Table ${schema}.${name}, column ${columnName}: cannot print its default as PostgreSQL ` +
      `would. ${column.default.obstacle}`,
    "Pass -o include-default=off, or leave the column out with --exclude-column",
  );
}

function withDefaults(
  columns: readonly Column[],
  table: number,
  view: CatalogView,
  dependencies: Set<number>,
): Column[] {
  const names = new CatalogNames(view, dependencies);
  const rows = new Map(
    view.rows(CatalogOid.attrdef, table).map((
      row,
    ) => [row.data.getInt16(Default.column, true), row]),
  );
  return columns.map((column, index) => {
    // The same catalog has the expressions of generated columns, which are no defaults.
    const row = column.generated === "no" && rows.get(index + 1);
    return { ...column, default: row ? readDefault(row, names) : null };
  });
}

/** It throws no fault, since the table may be one that nobody prints. */
function readDefault(row: Row, names: CatalogNames): ColumnDefault {
  try {
    const tree = parseNodeTree(textOfBytes(storedTree(row, names.view)));
    return { expression: bytesOfName(deparse(names, tree)) };
  } catch (error) {
    if (!(error instanceof Unprintable || error instanceof WalsieveError)) throw error;
    return { obstacle: error.message };
  }
}

function storedTree(row: Row, view: CatalogView): Uint8Array {
  const data = bytesOf(row);
  // Padding is zero, and a short header is not.
  const at = data[Default.tree] === 0 ? Default.alignedTree : Default.tree;
  const [start, end] = [at + varlenaHeaderBytes(data[at]), varlenaEnd(data, at, data.length)];
  if (data[at] !== EXTERNAL_HEADER) {
    return isCompressed(data[at]) ? inflateDatum(data, start, end) : data.subarray(start, end);
  }
  const { valueId, storedBytes, compressed } = readToastPointer(data, start);
  const sequenceOf = ({ data }: Row): number => data.getInt32(Chunk.sequence, true);
  const chunks = view.rows(CatalogOid.attrdefToast, valueId)
    .sort((a, b) => sequenceOf(a) - sequenceOf(b))
    .map(bytesOf)
    .map((chunk) => chunk.subarray(Chunk.data + varlenaHeaderBytes(chunk[Chunk.data])));
  const stored = concat(chunks);
  if (stored.length !== storedBytes) {
    throw new Unprintable(`The catalog has ${stored.length} of its ${storedBytes} stored bytes`);
  }
  return compressed ? inflateDatum(stored, 0, stored.length) : stored;
}

function bytesOf({ data }: Row): Uint8Array {
  return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
}

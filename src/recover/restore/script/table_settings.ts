// What a new table gets by ALTER TABLE before its rows: its owner, defaults, storage and comments.

import { CATALOG_OIDS, type CatalogRow } from "./catalogs.ts";
import type { Prerequisites } from "./prerequisites.ts";
import { columnGrants, ownerAndGrants } from "./privileges.ts";
import { addIdentity, type OwnedSequence } from "./sequences.ts";
import type { Source } from "./source.ts";
import { attempt, attemptUnless, clause, missingVariable, optionList } from "./statements.ts";
import type { Table } from "./table.ts";

const STORAGE: Readonly<Record<string, string>> = {
  p: "PLAIN",
  e: "EXTERNAL",
  m: "MAIN",
  x: "EXTENDED",
};
const COMPRESSION: Readonly<Record<string, string>> = { "": "default", p: "pglz", l: "lz4" };
const REPLICA_IDENTITIES: Readonly<Record<string, string>> = { f: "FULL", n: "NOTHING" };

/** All tables exist by then, so that no child takes over a setting from its parent. */
export function tableSettings(
  source: Source,
  table: Table,
  owned: readonly OwnedSequence[],
  prerequisites: Prerequisites,
): string[] {
  const { name, row, oid } = table;
  const identity = REPLICA_IDENTITIES[row.text("relreplident")];
  const type = row.number("reloftype");
  const canBeTyped = type !== 0 && !table.isPartition;
  return [
    "",
    ...canBeTyped ? [`ALTER TABLE ${name} OF ${source.names.typeName(type)};`] : [],
    ...ownerAndGrants(source, "TABLE", name, row),
    ...attemptUnless(table.lostColumns.size === 0, columnGrants(source, oid)),
    ...source.comment(`TABLE ${name}`, "pg_class", oid),
    ...attempt(source.securityLabels(`TABLE ${name}`, "pg_class", oid)),
    ...identity ? [`ALTER TABLE ONLY ${name} REPLICA IDENTITY ${identity};`] : [],
    ...table.columns.filter((column) => !table.lostColumns.has(column)).flatMap((column) => [
      ...columnSettings(source, table, column),
      ...columnDefault(source, table, column, prerequisites),
    ]),
    ...owned.flatMap((sequence) => ownSequence(source, sequence, prerequisites)),
  ];
}

function columnSettings(source: Source, table: Table, column: CatalogRow): string[] {
  const [name, number] = [source.name(column, "attname"), column.number("attnum")];
  const alter = (action: string): string =>
    `ALTER TABLE ONLY ${table.name} ALTER ${name} ${action};`;
  const inherited = table.isPartition
    ? []
    : table.parents.flatMap((parent) =>
      source.columnsOf(parent).filter((each) => each.text("attname") === column.text("attname"))
    );
  const isUnusual = (setting: string, usual: string): boolean =>
    [usual, ...inherited.map((each) => each.text(setting))]
      .some((other) => other !== column.text(setting));
  const usualStorage = source.row("pg_type", column.number("atttypid")).text("typstorage");
  const mayBeNull = !column.flag("attnotnull");
  const hasTarget = column.has("attstattarget") && column.number("attstattarget") >= 0;
  const actions = [
    source.major < 18 && inherited.some((each) => each.flag("attnotnull") === mayBeNull) &&
    `${mayBeNull ? "DROP" : "SET"} NOT NULL`,
    !column.flag("atthasdef") && inherited.some((each) => each.flag("atthasdef")) && "DROP DEFAULT",
    isUnusual("attstorage", usualStorage) && `SET STORAGE ${STORAGE[column.text("attstorage")]}`,
    hasTarget && `SET STATISTICS ${column.text("attstattarget")}`,
    clause("SET", optionList(source, column.texts("attoptions"))),
  ];
  // The server may have been built without lz4.
  const compression = isUnusual("attcompression", "")
    ? [alter(`SET COMPRESSION ${COMPRESSION[column.text("attcompression")]}`)]
    : [];
  const object = `COLUMN ${table.name}.${name}`;
  return [
    ...actions.flatMap((action) => action ? alter(action) : []),
    ...attempt(compression),
    ...attempt(ownExpression(source, table, column, inherited).map(alter)),
    ...source.comment(object, "pg_class", table.oid, number),
    ...attempt(source.securityLabels(object, "pg_class", table.oid, number)),
  ];
}

/** A child can compute a column that it only inherits in another way than its parent. */
function ownExpression(
  source: Source,
  table: Table,
  column: CatalogRow,
  [inherited]: readonly CatalogRow[],
): string[] {
  const own = table.generated.get(column.number("attnum"));
  if (!own || !inherited || column.flag("attislocal")) return [];
  const parent = inherited.number("attrelid");
  const stored = source.catalogs.where("pg_attrdef", "adrelid", parent)
    .find((row) => row.number("adnum") === inherited.number("attnum"));
  const theirs = stored && source.orOmit(
    `The expression that ${table.name} inherits for ${source.name(column, "attname")}`,
    () => source.expression(stored.text("adbin"), parent),
  );
  return own === theirs ? [] : [`SET EXPRESSION AS (${own})`];
}

function columnDefault(
  source: Source,
  table: Table,
  column: CatalogRow,
  prerequisites: Prerequisites,
): string[] {
  const row = table.defaults.get(column.number("attnum"));
  if (!row || column.text("attgenerated")) return [];
  const name = source.name(column, "attname");
  const value = source.orOmit(
    `The default of ${table.name}.${name}`,
    () => source.expression(row.text("adbin")),
  );
  if (value === undefined) return [];
  return attemptUnless(prerequisites.provideFor("pg_attrdef", row.oid), [
    `ALTER TABLE ONLY ${table.name} ALTER ${name} SET DEFAULT ${value};`,
  ]);
}

function ownSequence(
  source: Source,
  sequence: OwnedSequence,
  prerequisites: Prerequisites,
): string[] {
  const { oid, table, column, isIdentity } = sequence;
  if (isIdentity) {
    prerequisites.sequences.set(oid, "true");
    return addIdentity(source, sequence);
  }
  prerequisites.provide(CATALOG_OIDS.pg_class, oid);
  const owner = `${source.relationName(table)}.${source.columnList(table, [column])}`;
  // One that is still there may belong to another table by now.
  return [
    `\\if :${missingVariable("SEQUENCE", oid)}`,
    `ALTER SEQUENCE ${source.relationName(oid)} OWNED BY ${owner};`,
    "\\endif",
  ];
}

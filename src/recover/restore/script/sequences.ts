// Sequences: their settings, and the values that keep a later insert from colliding.

import { TypeOid } from "../../../catalog/sql_names.ts";
import { literal } from "../../psql_text.ts";
import { CATALOG_OIDS } from "./catalogs.ts";
import { ownerAndGrants } from "./privileges.ts";
import type { Source } from "./source.ts";
import { call } from "./statements.ts";

const INTEGERS: readonly number[] = [TypeOid.int2, TypeOid.int4, TypeOid.int8];

/** A sequence that belongs to a column, as that of a `serial` or an identity column does. */
export interface OwnedSequence {
  readonly oid: number;
  readonly table: number;
  readonly column: number;
  readonly isIdentity: boolean;
}

export function ownedSequences(source: Source, table: number): OwnedSequence[] {
  return source.dependentsOf("pg_class", table)
    .filter((link) =>
      link.number("classid") === CATALOG_OIDS.pg_class && isSequence(source, link.number("objid"))
    )
    .map((link) => ({
      oid: link.number("objid"),
      table,
      column: link.number("refobjsubid"),
      isIdentity: link.text("deptype") === "i",
    }));
}

/** Those that the defaults of a table's columns, and of their domains, take values from. */
export function usedSequences(source: Source, table: number): number[] {
  return [
    ...source.catalogs.where("pg_attrdef", "adrelid", table)
      .flatMap(({ oid }) => source.needsOf("pg_attrdef", oid)),
    ...source.columnsOf(table).flatMap((c) => source.needsOf("pg_type", c.number("atttypid"))),
  ].filter((link) => link.number("refclassid") === CATALOG_OIDS.pg_class)
    .map((link) => link.number("refobjid"))
    .filter((oid) => isSequence(source, oid));
}

export function isSequence(source: Source, relation: number): boolean {
  return source.names.view.relation(relation)?.kind === "S";
}

export function createSequence(source: Source, oid: number): string[] {
  const name = source.relationName(oid);
  const type = source.names.typeName(source.row("pg_sequence", oid, "seqrelid").number("seqtypid"));
  return [
    `CREATE SEQUENCE ${name} AS ${type}\n  ${settingsOf(source, oid)};`,
    ...rest(source, oid),
  ];
}

export function addIdentity(source: Source, { oid, table, column }: OwnedSequence): string[] {
  const row = source.column(table, column);
  const when = row.text("attidentity") === "a" ? "ALWAYS" : "BY DEFAULT";
  return [
    `ALTER TABLE ${source.relationName(table)} ALTER ${source.name(row, "attname")} ` +
    `ADD GENERATED ${when} AS IDENTITY (\n  SEQUENCE NAME ${source.relationName(oid)}\n  ` +
    `${settingsOf(source, oid)}\n);`,
    ...rest(source, oid),
  ];
}

/**
 * Sets each sequence to its value at the target. One that the script has not created only goes forward.
 *
 * @param sequences By OID, an SQL expression for whether the script has created it.
 * @param owned For an unlogged sequence, the values in its column stand in for its own.
 */
export async function setSequences(
  source: Source,
  sequences: ReadonlyMap<number, string>,
  owned: readonly OwnedSequence[],
): Promise<string[]> {
  const logged = [...sequences.keys()].filter((oid) => !isUnlogged(source, oid));
  const values = await source.recovery.sequenceValues(logged);
  return [...sequences].flatMap(([oid, isNew]) => {
    const name = source.relationName(oid);
    const set = (value: string, isCalled: boolean): string =>
      call("set_sequence", literal(name), value, `is_called => ${isCalled}`, `is_new => ${isNew}`);
    const value = values.get(oid);
    if (value) return set(`'${value.lastValue}'`, value.isCalled);
    const owner = owned.find((each) => each.oid === oid);
    const query = owner && furthestValue(source, owner);
    const instead = query ? ", so it is set past the values in its column" : "";
    source.omissions.add(`The value of sequence ${name}. It is unlogged${instead}`);
    return query ? [`${query} \\gset`, set(":'furthest'", true)] : [];
  });
}

function furthestValue(source: Source, { oid, table, column }: OwnedSequence): string | undefined {
  const row = source.column(table, column);
  if (!INTEGERS.includes(source.names.baseType(row.number("atttypid")).oid)) return undefined;
  const settings = source.row("pg_sequence", oid, "seqrelid");
  const [least, most] = [settings.text("seqmin"), settings.text("seqmax")];
  const values = `${source.name(row, "attname")}::bigint`;
  const furthest = settings.number("seqincrement") > 0
    ? `least(greatest(pg_catalog.max(${values}), ${least}), ${most})`
    : `greatest(least(pg_catalog.min(${values}), ${most}), ${least})`;
  return `SELECT ${furthest} AS furthest FROM ${source.relationName(table)}`;
}

function isUnlogged(source: Source, oid: number): boolean {
  return source.relation(oid).text("relpersistence") === "u";
}

function settingsOf(source: Source, oid: number): string {
  const row = source.row("pg_sequence", oid, "seqrelid");
  return `START ${row.text("seqstart")} INCREMENT ${row.text("seqincrement")} ` +
    `MINVALUE ${row.text("seqmin")} MAXVALUE ${row.text("seqmax")} CACHE ${row.text("seqcache")}` +
    (row.flag("seqcycle") ? " CYCLE" : "");
}

/** What follows the creation of a sequence of either kind. */
function rest(source: Source, oid: number): string[] {
  const name = source.relationName(oid);
  return [
    ...isUnlogged(source, oid) ? [`ALTER SEQUENCE ${name} SET UNLOGGED;`] : [],
    ...ownerAndGrants(source, "SEQUENCE", name, source.relation(oid)),
    ...source.comment(`SEQUENCE ${name}`, "pg_class", oid),
  ];
}

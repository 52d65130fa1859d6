// Compares the shapes stamped on records with what the backend that wrote them saw in its catalogs.

import assert from "node:assert/strict";
import { openCatalog } from "../../mod.ts";
import type { Column, DataType, TableName, TableShape } from "../../src/catalog/shape.ts";
import { viewOf } from "../../src/base/bytes.ts";
import { formatLsn, type Lsn } from "../../src/wal/lsn.ts";
import type { Cluster } from "../../tools/postgres/cluster.ts";
import { assertSameBytes, joined } from "../support/fixtures.ts";
import { sieve } from "../support/sieve.ts";
import {
  archivedFrom,
  classifyArchive,
  openSession,
  type Session,
  type StampedRow,
  text,
} from "./support.ts";

/** Defines `oracle.shape(table)`, which gives what {@link describeShape} must. */
export const ORACLE = `
CREATE SCHEMA oracle;
SET check_function_bodies = off;
CREATE FUNCTION oracle.bytes("char") RETURNS int LANGUAGE sql AS $$
  SELECT 1 << (strpos('csid', $1::text) - 1) $$;
CREATE FUNCTION oracle.name(oid) RETURNS jsonb LANGUAGE sql AS $$
  SELECT jsonb_build_array(c.oid::int8, nspname, relname)
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1 $$;
CREATE FUNCTION oracle.type(oid) RETURNS jsonb LANGUAGE plpgsql AS $$ BEGIN RETURN (
  SELECT jsonb_build_array(t.oid::int8, nspname, typname, typlen, oracle.bytes(typalign),
    typdelim::text, CASE
    WHEN typtype = 'd' THEN jsonb_build_array('domain', oracle.type(typbasetype))
    WHEN typtype = 'c' THEN jsonb_build_array('composite', oracle.columns(typrelid))
    WHEN typtype = 'e' THEN jsonb_build_array('enum',
      (SELECT jsonb_object_agg(e.oid, enumlabel) FROM pg_enum e WHERE enumtypid = t.oid))
    WHEN typtype = 'r' THEN jsonb_build_array('range',
      oracle.type((SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid)))
    WHEN typtype = 'm' THEN jsonb_build_array('multirange',
      oracle.type((SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid)))
    WHEN typoutput = 'array_out'::regproc THEN jsonb_build_array('array', oracle.type(typelem))
    ELSE jsonb_build_array('base', (SELECT proname FROM pg_proc WHERE oid = typoutput)) END)
  FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace WHERE t.oid = $1); END $$;
CREATE FUNCTION oracle.columns(oid) RETURNS jsonb LANGUAGE plpgsql AS $$ BEGIN RETURN (
  SELECT coalesce(jsonb_agg(jsonb_build_array(attname, attlen, oracle.bytes(attalign), atttypmod,
    attnotnull, attgenerated::text, oracle.type(atttypid), CASE
    WHEN NOT atthasmissing OR attisdropped THEN NULL
    WHEN atttypid IN (23, 25) THEN (attmissingval::text::text[])[1] ELSE 'some' END)
    ORDER BY attnum), '[]')
  FROM pg_attribute WHERE attrelid = $1 AND attnum > 0); END $$;
CREATE FUNCTION oracle.key(oid) RETURNS jsonb LANGUAGE sql AS $$ SELECT coalesce((
  SELECT to_jsonb((indkey::int2[])[0:indnkeyatts - 1]) FROM pg_index WHERE indexrelid = $1), '[]') $$;
CREATE FUNCTION oracle.shape(oid) RETURNS jsonb LANGUAGE sql AS $$
  SELECT jsonb_build_object('name', oracle.name(oid), 'kind', relkind::text,
    'columns', oracle.columns(oid), 'identity', relreplident::text, 'toast', reltoastrelid::int8,
    'identityKey', oracle.key(pg_get_replica_identity_index(oid)),
    'primaryKey', oracle.key((SELECT indexrelid FROM pg_index WHERE indrelid = $1 AND indisprimary)),
    'ancestors', (SELECT coalesce(jsonb_agg(oracle.name(relid)), '[]')
      FROM pg_partition_ancestors(oid) WHERE relid <> $1))
  FROM pg_class WHERE oid = $1 $$;`;

const describeName = ({ oid, schema, name }: TableName) => [oid, text(schema), text(name)];

function describeType(type: DataType): unknown {
  const detail = type.kind === "base"
    ? type.outputFunction
    : type.kind === "composite"
    ? type.columns.map(describeColumn)
    : type.kind === "enum"
    ? Object.fromEntries([...type.labels].map(([oid, label]) => [oid, text(label)]))
    : describeType(
      "base" in type
        ? type.base
        : "element" in type
        ? type.element
        : "range" in type
        ? type.range
        : type.subtype,
    );
  const delimiter = String.fromCharCode(type.delimiter);
  return [...describeName(type), type.length, type.alignment, delimiter, [type.kind, detail]];
}

function describeMissing({ type, missingValue: bytes }: Column) {
  if (!bytes) return null;
  if (type!.oid === 23) return String(viewOf(bytes).getInt32(0, true));
  return type!.oid === 25 ? text(bytes.subarray(4)) : "some";
}

function describeColumn(column: Column) {
  const { name, length, alignment, typeModifier, notNull, generated, type } = column;
  return [
    ...[text(name), length, alignment, typeModifier, notNull],
    generated === "no" ? "" : generated[0],
    type ? describeType(type) : null,
    describeMissing(column),
  ];
}

function describeShape(shape: TableShape) {
  return {
    name: describeName(shape),
    kind: shape.kind,
    columns: shape.columns.map(describeColumn),
    identity: shape.replicaIdentity[0],
    toast: shape.toast,
    identityKey: shape.identityColumns.map((position) => position + 1),
    primaryKey: shape.primaryKey.map((position) => position + 1),
    ancestors: shape.ancestors.map(describeName),
  };
}

/** An insert, with what its backend saw. */
export interface Probe {
  readonly from: Lsn;
  readonly to: Lsn;
  readonly expected: unknown;
}

/** Reads the catalogs without keeping locks on them, which would stop others rewriting them. */
export async function look(session: Session, query: string, isInTransaction: boolean) {
  if (!isInTransaction) return await session.sql(query);
  return await session.sql(`SAVEPOINT look; ${query}; ROLLBACK TO look; RELEASE look`);
}

/** No other session may write user rows meanwhile. */
export async function probe(session: Session, table: string, isInTransaction = false) {
  const from = await session.lsn();
  await session.sql(`INSERT INTO ${table} DEFAULT VALUES`);
  const to = await session.lsn();
  const query = `SELECT oracle.shape('${table}'::regclass)`;
  return { from, to, expected: JSON.parse(await look(session, query, isInTransaction)) };
}

/** Returns the probes' records that have no shape. */
export function compareProbes(rows: readonly StampedRow[], probes: readonly Probe[]) {
  return probes.flatMap(({ from, to, expected }) => {
    // The table's own record comes after those of its TOAST table.
    const row = rows.findLast(({ lsn }) => lsn >= from && lsn < to);
    assert(row, `no record for the decoder after ${formatLsn(from)}`);
    if (row.shape) assert.deepEqual(describeShape(row.shape), expected);
    return row.shape ? [] : [row];
  });
}

/** Probes every table, and checks that each catalog gives their shapes and the same filtered WAL. */
export async function assertCatalogsServe(
  cluster: Cluster,
  paths: string[],
  database = "postgres",
) {
  await using session = await openSession(cluster, database);
  await cluster.switchWal();
  const tables = await session.sql(`SELECT string_agg(oid::regclass::text, ' ') FROM pg_class
    WHERE relkind = 'r' AND oid > 16383 AND relname !~ '^pgbench'`);
  const probes: Probe[] = [];
  for (const table of tables.split(" ")) probes.push(await probe(session, table));
  await cluster.switchWal();
  const open = (path: string) => openCatalog(path, { database, walPaths: [cluster.archive] });
  const outputs = [];
  for (const path of paths) {
    const catalog = await open(path);
    const { lsn } = catalog;
    const { rows } = await classifyArchive(cluster, { catalog }, lsn);
    assert.deepEqual(compareProbes(rows, probes), [], path);
    const { output } = await sieve(joined(archivedFrom(cluster, lsn)), [], {
      catalog: await open(path),
      keepToast: true,
    });
    // Its first segment has WAL from before the catalog, unless the catalog ends with a switch.
    outputs.push(output.subarray(lsn % 2n ** 20n ? 2 ** 20 : 0));
  }
  const length = Math.min(...outputs.map(({ length }) => length));
  for (const output of outputs) {
    assertSameBytes(output.subarray(-length), outputs[0].subarray(-length));
  }
}

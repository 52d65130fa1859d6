// Fills a mirror with one database's definitions by plain queries. That takes no privilege, slot or
// checkpoint. The rows are not where the server's pages have them, so the mirror cannot follow WAL.

import { viewOf } from "../base/bytes.ts";
import { WalsieveError } from "../base/errors.ts";
import type { NewRow } from "../catalog/heap.ts";
import { Mirror } from "../catalog/mirror.ts";
import {
  CatalogOid,
  GLOBAL_TABLESPACE,
  SYSTEM_CATALOGS,
  type SystemCatalog,
} from "../catalog/system_catalogs.ts";
import type { AttributeLayout } from "../heap/tuple.ts";
import { TupleBuilder } from "../heap/tuple_builder.ts";
import { type Connection, type RawRow, withConnection } from "../pg/connection.ts";
import { lsnColumn } from "../pg/reply.ts";
import { layoutOfMajor, SUPPORTED_MAJORS } from "../wal/layouts.ts";
import { WalLevel } from "../wal/records/xlog.ts";
import { learnMonetary } from "./learn_monetary.ts";

/** A column of a catalog, and how to turn its binary form into its stored one. */
interface CatalogColumn extends AttributeLayout {
  /** Undefined for one that shapes do not need, which is left NULL. */
  readonly expression?: string;
  readonly store: (sent: Uint8Array) => Uint8Array;
}

const ROWS_PER_BLOCK = 40;
const NAME_BYTES = 64;
const ALIGNMENTS: Readonly<Record<string, number>> = { c: 1, s: 2, i: 4, d: 8 };
/** The size of an element. */
const VECTORS: Readonly<Record<string, number>> = { int2vector: 2, oidvector: 4 };
/** What precedes the elements of a vector, when it is sent and when it is stored. */
const SENT_VECTOR_HEADER_BYTES = 20;
const STORED_VECTOR_HEADER_BYTES = 24;
/** Only the name of the built-in function behind an output function is wanted. See procedures.ts. */
const BUILT_IN_NAME = "CASE WHEN prolang = 12 AND prorettype = 2275 THEN prosrc::name END";
/** A row has no room for a longer expression, so the few such defaults go unchecked. */
const SHORT_DEFAULTS = "pg_attrdef WHERE octet_length(adbin) < 60000";
/** Settings may hold secrets, and queries give long values whole. */
const UNREAD: readonly number[] = [CatalogOid.dbRoleSetting, CatalogOid.attrdefToast];

const SERVER = `SELECT d.oid, dattablespace, system_identifier, current_setting('wal_level'),
    (SELECT setting FROM pg_settings WHERE name = 'wal_segment_size'),
    CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END
  FROM pg_database d, pg_control_system() WHERE datname = current_database()`;

/** @param database Its name. The default is that of `conninfo`. */
export async function queryCatalogs(conninfo: string, database?: string): Promise<Mirror> {
  const mirror = await withConnection(conninfo, { database }, async (connection) => {
    const { major } = connection;
    if (!layoutOfMajor(major)) {
      const message = `Expected ${SUPPORTED_MAJORS}, found ${major}`;
      throw new WalsieveError("WAL_UNSUPPORTED", message, "Use a source of one of those versions");
    }
    // Shapes have names in the database's encoding, and SQL_ASCII turns conversion off.
    await connection.query(
      "SET client_encoding = SQL_ASCII; BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
    );
    const [[oid, tablespace, systemId, walLevel, segmentBytes, lsn]] = await connection.query(
      SERVER,
    );
    const cluster = {
      major,
      systemId: BigInt.asUintN(64, BigInt(systemId!)),
      segmentBytes: Number(segmentBytes),
    };
    const mirror = new Mirror({
      cluster,
      lsn: lsnColumn(lsn),
      isComplete: true,
      scope: Number(oid),
    });
    mirror.database = Number(oid);
    mirror.transactions.walLevel = walLevel === "logical" ? WalLevel.logical : WalLevel.replica;
    mirror.storage.directory(Number(tablespace), mirror.database).map = new Map();
    // pg_class comes first, and names the files of the others.
    for (const catalog of SYSTEM_CATALOGS.values()) {
      if (!UNREAD.includes(catalog.oid)) await load(connection, mirror, catalog);
    }
    return mirror;
  });
  await learnMonetary(conninfo, mirror);
  return mirror;
}

async function load(connection: Connection, mirror: Mirror, catalog: SystemCatalog): Promise<void> {
  const view = mirror.view(mirror.database!);
  const directory = catalog.isShared
    ? mirror.storage.directory(GLOBAL_TABLESPACE, 0)
    : view.defaultDirectory!;
  const file = mirror.storage.file(
    catalog.isMapped
      ? { ...directory, relNumber: catalog.oid }
      : view.locatorOf(view.relation(catalog.oid)!),
  );
  mirror.assign(file, { kind: "catalog", certainty: "known", catalogOid: catalog.oid });
  const { table, columns } = await describe(connection, catalog);
  const expressions = columns.map(({ expression }) => expression ?? "NULL");
  const builder = new TupleBuilder();
  let rows: NewRow[] = [];
  let block = 0;
  await connection.queryEach(`SELECT ${expressions} FROM ${table}`, [], (row) => {
    rows.push({ line: rows.length + 1, xmin: 0, xmax: 0, tuple: tupleOf(row, columns, builder) });
    if (rows.length < ROWS_PER_BLOCK) return;
    file.heap!.replaceRows(block++, rows);
    rows = [];
  });
  file.heap!.replaceRows(block, rows);
}

/** Shapes need only the columns before the first that can be NULL or is of another type. */
async function describe(
  connection: Connection,
  { oid }: SystemCatalog,
): Promise<{ table: string; columns: CatalogColumn[] }> {
  const rows = await connection.query(
    `SELECT attrelid::regclass, attname, attlen, attalign, atttypid::regtype, attnotnull
     FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 ORDER BY attnum`,
    [oid],
  );
  let isNeeded = true;
  const columns = rows.map(([, name, length, align, type, notNull]): CatalogColumn => {
    const layout = { length: Number(length), alignment: ALIGNMENTS[align!] };
    if (name === "prosrc") return { ...layout, expression: BUILT_IN_NAME, store: storedShortText };
    if (name === "adbin") return { ...layout, expression: name, store: storedText };
    isNeeded &&= notNull === "t" && (layout.length > 0 || type! in VECTORS);
    const store = type! in VECTORS
      ? (sent: Uint8Array) => storedVector(sent, VECTORS[type!])
      : type === "name"
      ? storedName
      : (sent: Uint8Array) => sent.toReversed();
    return { ...layout, expression: isNeeded ? name! : undefined, store };
  });
  if (oid === CatalogOid.attrdef) return { table: SHORT_DEFAULTS, columns };
  // Every role may read this view of pg_authid.
  return { table: oid === CatalogOid.authid ? "pg_roles" : rows[0][0]!, columns };
}

function tupleOf(
  row: RawRow,
  columns: readonly CatalogColumn[],
  builder: TupleBuilder,
): Uint8Array {
  builder.begin(columns);
  for (const [index, sent] of row.entries()) {
    if (!sent) continue;
    const stored = columns[index].store(sent);
    builder.addDatum(index, stored, viewOf(stored), 0, stored.length);
  }
  const bytes = new Uint8Array();
  const span = { bytes, view: viewOf(bytes), start: 0, end: 0 };
  builder.finish(span);
  return span.bytes.slice(span.start, span.end);
}

function storedName(sent: Uint8Array): Uint8Array {
  const name = new Uint8Array(NAME_BYTES);
  name.set(sent);
  return name;
}

/** A varlena with a header of one byte. */
function storedShortText(sent: Uint8Array): Uint8Array {
  return Uint8Array.of(sent.length + 1 << 1 | 1, ...sent);
}

/** A varlena with a header of four bytes. */
function storedText(sent: Uint8Array): Uint8Array {
  const stored = new Uint8Array(4 + sent.length);
  viewOf(stored).setUint32(0, stored.length << 2, true);
  stored.set(sent, 4);
  return stored;
}

/** Each element is sent after its length. Of the stored header, only the size is ever read. */
function storedVector(sent: Uint8Array, elementBytes: number): Uint8Array {
  const count = Math.max(0, sent.length - SENT_VECTOR_HEADER_BYTES) / (4 + elementBytes);
  const stored = new Uint8Array(STORED_VECTOR_HEADER_BYTES + count * elementBytes);
  viewOf(stored).setUint32(0, stored.length << 2, true);
  for (let index = 0; index < count; index++) {
    const end = SENT_VECTOR_HEADER_BYTES + (index + 1) * (4 + elementBytes);
    const element = sent.subarray(end - elementBytes, end).toReversed();
    stored.set(element, STORED_VECTOR_HEADER_BYTES + index * elementBytes);
  }
  return stored;
}

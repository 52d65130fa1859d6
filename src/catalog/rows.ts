// The columns that routing needs from `pg_class` and `pg_database`.

import { WalsieveError } from "../base/errors.ts";
import type { Layout } from "../wal/layouts.ts";
import type { Row } from "./row_page.ts";

const NAME_BYTES = 64;

export interface ClassRow {
  readonly xmin: number;
  readonly oid: number;
  readonly name: Uint8Array;
  readonly namespace: number;
  /** `relam`: the OID of its access method, or 0. */
  readonly accessMethod: number;
  /** `relfilenode`, which is 0 for a mapped catalog and for a relation with no storage. */
  readonly fileNumber: number;
  /** 0 for the database's default. */
  readonly tablespace: number;
  readonly toast: number;
  readonly persistence: string;
  readonly kind: string;
  readonly replicaIdentity: string;
  readonly isPartition: boolean;
  /** For the transient heap of a rewrite, the table being rewritten. Otherwise 0. */
  readonly rewriteOf: number;
}

export interface DatabaseRow {
  readonly oid: number;
  readonly name: string;
  readonly encoding: number;
  readonly isTemplate: boolean;
  /** Whether a DROP DATABASE has begun, after which its files can vanish. */
  readonly isInvalid: boolean;
  readonly tablespace: number;
}

export function oidAt({ data }: Row, offset: number): number {
  return data.getUint32(offset, true);
}

export function charAt({ data }: Row, offset: number): string {
  return String.fromCharCode(data.getUint8(offset));
}

/** A copy of a `name` column, without its padding. */
export function nameAt({ data }: Pick<Row, "data">, offset: number): Uint8Array {
  let length = 0;
  while (length < NAME_BYTES && data.getUint8(offset + length) !== 0) length++;
  const name = new Uint8Array(length);
  for (let index = 0; index < length; index++) name[index] = data.getUint8(offset + index);
  return name;
}

const decoder = new TextDecoder();

/** A name for messages and reports. It is exact where the database's encoding is UTF-8. */
export function displayName(name: Uint8Array): string {
  return decoder.decode(name);
}

export function readClassRow(row: Row, { pgClass }: Layout): ClassRow {
  return {
    xmin: row.xmin,
    oid: oidAt(row, 0),
    name: nameAt(row, 4),
    namespace: oidAt(row, 68),
    accessMethod: oidAt(row, 84),
    fileNumber: oidAt(row, 88),
    tablespace: oidAt(row, 92),
    toast: oidAt(row, pgClass.reltoastrelid),
    persistence: charAt(row, pgClass.relpersistence),
    kind: charAt(row, pgClass.relpersistence + 1),
    replicaIdentity: charAt(row, pgClass.relreplident),
    isPartition: row.data.getUint8(pgClass.relreplident + 1) !== 0,
    rewriteOf: oidAt(row, pgClass.relreplident + 2),
  };
}

/** The table that a TOAST table or its index was made for, by its name. NaN for other names. */
export function toastOwnerOf({ name }: ClassRow): number {
  return Number(/^pg_toast_(\d+)/.exec(displayName(name))?.[1]);
}

export function readDatabaseRow(row: Row): DatabaseRow {
  return {
    oid: oidAt(row, 0),
    name: displayName(nameAt(row, 4)),
    encoding: oidAt(row, 72),
    isTemplate: row.data.getUint8(77) !== 0,
    isInvalid: row.data.getInt32(80, true) === -2,
    tablespace: oidAt(row, 92),
  };
}

/** The error for a choice of database that names none, or for no choice where there are several. */
export function noSuchDatabase(
  databases: readonly DatabaseRow[] | undefined,
  wanted?: string | number,
): WalsieveError {
  const names = databases?.filter(({ isTemplate }) => !isTemplate).map(({ name }) => name);
  return new WalsieveError(
    "USAGE",
    wanted === undefined
      ? "It is not clear which database to follow"
      : `There is no database "${wanted}" in the catalog or the WAL`,
    names
      ? `Pass --dbname with one of: ${names.join(", ")}`
      : "Pass --catalog, or --dbname with an OID",
  );
}

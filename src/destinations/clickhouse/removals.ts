// Removes rows from a hashed table: one that has no key, and so may have equal rows.
//
// Such a table is ordered by each row's hash and its id, which is the version that it was inserted with.
// An update or delete has only the old row's values. So the sink asks for the oldest live row with that
// hash, and writes a tombstone for its id, with the change's own version. A change that is sent again
// finds a tombstone of its version, and so does not take a second row. Tombstones keep the row's values,
// so that a rebuild can give them their new hashes too.

import { Buffer } from "node:buffer";
import { ByteWriter } from "../../base/byte_writer.ts";
import { viewOf } from "../../base/bytes.ts";
import { remember } from "../../base/remember.ts";
import { formatLsn } from "../../wal/lsn.ts";
import type { Database } from "./database.ts";
import { writeCommitTime, writeWord } from "./row_binary.ts";
import { hashOf } from "./row_hash.ts";
import { HASH_BYTES, HASH_TYPE, Meta, type Target } from "./target.ts";
import type { Version } from "./version.ts";

/** The layout of a removal that waits in a batch. The old row is in RowBinary. */
const Removal = { source: 0, version: 4, time: 20, rowBytes: 28, row: 32 } as const;
/** The layout of a row of the query's result, which starts with the hash. */
const Found = { source: 16, version: 20, isDeleted: 36, end: 37 } as const;

const HASHES_PER_QUERY = 16_384;

/** The changes of a batch that remove equal rows of one source table, and what ClickHouse has of those. */
interface Group {
  readonly row: Uint8Array;
  /** In hex. */
  readonly hash: string;
  readonly source: number;
  /** Those of the changes, in rising order. */
  readonly versions: bigint[];
  /** The times of their commits, in the same order. */
  readonly times: bigint[];
  /** The ids of the oldest live rows, in rising order. */
  readonly live: bigint[];
  /** The versions of the changes that already have their tombstones. */
  readonly applied: bigint[];
}

/** @param source The OID of the table or partition that the row was in. */
export function writeRemoval(
  row: Uint8Array,
  source: number,
  version: Version,
  out: ByteWriter,
): void {
  writeWord(source | 0, out);
  version.write(out);
  out.reserve(8);
  out.view.setBigInt64(out.length, version.commitTime ?? 0n, true);
  out.length += 8;
  writeWord(row.length, out);
  out.append(row);
}

export class Remover {
  readonly #database: Database;
  /** The OIDs of the source tables that have been reported. */
  readonly #warned = new Set<number>();

  constructor(database: Database) {
    this.#database = database;
  }

  /**
   * Takes a batch's removals in their order. ClickHouse must have every row that came before them.
   * Returns the problem if a table that should be whole lacks one of the rows, once for each table.
   *
   * @param into The table with its list of columns, as for an insert.
   */
  async remove(target: Target, into: string, removals: Uint8Array): Promise<string | undefined> {
    const { groups, range } = readRemovals(removals);
    for (const [limit, similar] of Map.groupBy(groups, limitFor)) {
      for (let from = 0; from < similar.length; from += HASHES_PER_QUERY) {
        const some = similar.slice(from, from + HASHES_PER_QUERY);
        addFound(await this.#database.scan(this.#query(target, some, range, limit)), some);
      }
    }
    const out = new ByteWriter();
    const problems = groups.map((group) => this.#writeTombstones(target, group, out));
    if (out.length > 0) await this.#database.insert(into, out.written());
    return problems.find(Boolean);
  }

  /** Selects the groups' oldest live rows, and their tombstones within the batch's range of versions. */
  #query(target: Target, groups: readonly Group[], range: bigint[], limit: number): string {
    const [first, last] = range.map((version) => `toUInt128('${version}')`);
    const hexes = `arrayJoin(splitByChar(',', '${groups.map(({ hash }) => hash)}'))`;
    const sources = [...new Set(groups.map(({ source }) => source))];
    const source = target.isPartitioned ? Meta.partition : `toUInt32(${target.oid})`;
    const table = this.#database.sql.table(target.name);
    const columns = `${Meta.hash}, ${source}, ${Meta.version}, ${Meta.isDeleted}`;
    const isWanted = `${Meta.hash} IN hashes AND ${source} IN (${sources})`;
    // FINAL hides tombstones, so those are read without it.
    return `WITH hashes AS (SELECT CAST(unhex(${hexes}) AS ${HASH_TYPE}))
      SELECT * FROM (
        SELECT ${columns} FROM ${table} FINAL WHERE ${isWanted} AND NOT ${Meta.isDeleted}
        ORDER BY ${Meta.hash}, ${Meta.id} LIMIT ${limit} BY ${Meta.hash}, ${source}
        UNION ALL
        SELECT DISTINCT ${columns} FROM ${table}
        WHERE ${isWanted} AND ${Meta.isDeleted} AND ${Meta.version} BETWEEN ${first} AND ${last}
      ) ORDER BY ${Meta.version}`;
  }

  #writeTombstones(target: Target, group: Group, out: ByteWriter): string | undefined {
    const { row, source, versions, times, live } = group;
    const hash = Buffer.from(group.hash, "hex");
    const applied = new Set(group.applied);
    let next = 0;
    let problem: string | undefined;
    for (const [index, version] of versions.entries()) {
      if (applied.has(version)) continue;
      if (next === live.length || live[next] > version) {
        problem ??= this.#noteMissing(target, source, version);
        continue;
      }
      out.append(row);
      out.append(hash);
      writeVersion(live[next++], out);
      if (target.isPartitioned) writeWord(source | 0, out);
      writeVersion(version, out);
      out.byte(1);
      if (target.commitTimeName !== undefined) writeCommitTime(times[index], out);
    }
    return problem;
  }

  /** A table that was never loaded is expected to lack rows, and so is one whose rows expire. */
  #noteMissing(target: Target, source: number, version: bigint): string | undefined {
    const mayLack = target.sources[source]?.lacksRows || target.placement?.ttl;
    if (mayLack || this.#warned.has(source)) return undefined;
    this.#warned.add(source);
    return `ClickHouse's ${target.name} has no row with the values of one that the commit at ` +
      `${formatLsn(version >> 64n)} updates or deletes`;
  }
}

/** The groups are sorted by hash, so that each query reads another part of the table. */
function readRemovals(removals: Uint8Array): { groups: Group[]; range: bigint[] } {
  const view = viewOf(removals);
  const groups = new Map<string, Group>();
  let version = 0n;
  for (let at = 0, end; at < removals.length; at = end) {
    end = at + Removal.row + view.getUint32(at + Removal.rowBytes, true);
    version = readVersion(view, at + Removal.version);
    const row = removals.subarray(at + Removal.row, end);
    const hash = hexOf(hashOf(row), 0);
    const source = view.getUint32(at + Removal.source, true);
    const newGroup = (): Group => ({
      row,
      hash,
      source,
      versions: [],
      times: [],
      live: [],
      applied: [],
    });
    const group = remember(groups, keyOf(hash, source), newGroup);
    group.versions.push(version);
    group.times.push(view.getBigInt64(at + Removal.time, true));
  }
  return {
    groups: [...groups.keys()].sort().map((key) => groups.get(key)!),
    range: [readVersion(view, Removal.version), version],
  };
}

/** Groups of a similar size share a query, whose limit then gives none far more rows than it needs. */
function limitFor({ versions }: Group): number {
  let limit = 4;
  while (limit < versions.length) limit *= 8;
  return limit;
}

/** Gives each group its rows of a query's result. */
function addFound(rows: Uint8Array, groups: readonly Group[]): void {
  const byKey = new Map(groups.map((group) => [keyOf(group.hash, group.source), group]));
  const view = viewOf(rows);
  for (let at = 0; at < rows.length; at += Found.end) {
    const group = byKey.get(keyOf(hexOf(rows, at), view.getUint32(at + Found.source, true)));
    const list = rows[at + Found.isDeleted] ? group?.applied : group?.live;
    list?.push(readVersion(view, at + Found.version));
  }
}

function keyOf(hash: string, source: number): string {
  return `${hash} ${source}`;
}

function hexOf({ buffer, byteOffset }: Uint8Array, at: number): string {
  return Buffer.from(buffer, byteOffset + at, HASH_BYTES).toString("hex");
}

function readVersion(view: DataView, at: number): bigint {
  return view.getBigUint64(at + 8, true) << 64n | view.getBigUint64(at, true);
}

function writeVersion(version: bigint, out: ByteWriter): void {
  out.reserve(16);
  out.view.setBigUint64(out.length, version, true);
  out.view.setBigUint64(out.length + 8, version >> 64n, true);
  out.length += 16;
}

// The two ClickHouse tables of a chunk store, and the layout of their rows.
//
// A birth is a row for a chunk that was inserted, and a tombstone one for a chunk that was deleted.
// A row's place in history is its commit's LSN and then its own. Both are in the sorting keys, so a
// merge can drop only a row that was sent twice.

import { WalsieveError } from "../../../base/errors.ts";
import { writeLength } from "../row_binary.ts";
import type { ClickHouseClient, RequestOptions } from "../client.ts";
import { quoteName, quoteText } from "../quote.ts";
import { DURABLE } from "../statements.ts";
import type { ByteWriter } from "../../../base/byte_writer.ts";
import type { Lsn } from "../../../wal/lsn.ts";

/** What births and tombstones have in common. */
export interface Stamp {
  /** The OID by which pointers name the TOAST table. */
  relation: number;
  /** The OID of the table whose values these are. */
  owner: number;
  /** The chunk's file and TID. A tombstone with line 0 is for the whole relation. */
  file: number;
  block: number;
  line: number;
  commitLsn: Lsn;
  /** All the chunks of a value have the LSN of its first. */
  lsn: Lsn;
}

const STAMP_COLUMNS = `relation UInt32, owner UInt32, file UInt32, block UInt32, line UInt16,
  commit_lsn UInt64, lsn UInt64`;
const STAMP_BYTES = 34;
/** A read takes whole granules, and a chunk has 2 kB. */
const GRANULE_ROWS = 128;

export function writeTombstone(out: ByteWriter, stamp: Stamp): void {
  out.reserve(STAMP_BYTES);
  const { view, length: at } = out;
  view.setUint32(at, stamp.relation, true);
  view.setUint32(at + 4, stamp.owner, true);
  view.setUint32(at + 8, stamp.file, true);
  view.setUint32(at + 12, stamp.block, true);
  view.setUint16(at + 16, stamp.line, true);
  view.setBigUint64(at + 18, stamp.commitLsn, true);
  view.setBigUint64(at + 26, stamp.lsn, true);
  out.length += STAMP_BYTES;
}

export function writeBirth(
  out: ByteWriter,
  stamp: Stamp,
  valueId: number,
  sequence: number,
  data: Uint8Array,
): void {
  writeTombstone(out, stamp);
  out.reserve(8);
  out.view.setUint32(out.length, valueId, true);
  out.view.setInt32(out.length + 4, sequence, true);
  out.length += 8;
  writeLength(data.length, out);
  out.append(data);
}

/** Each state has a store of its own, so that two streams can share a database. */
export function tableNames(store: string): [chunks: string, tombstones: string] {
  return [`_walsieve_chunks_${store}`, `_walsieve_tombstones_${store}`];
}

export class ChunkTables {
  /** Quoted and qualified. */
  readonly chunks: string;
  readonly tombstones: string;
  /** With one id, a request that timed out or whose process was killed cannot overtake a later one. */
  readonly inOrder: RequestOptions;

  constructor(readonly client: ClickHouseClient, readonly store: string) {
    [this.chunks, this.tombstones] = tableNames(store).map((name) => client.table(name));
    this.inOrder = { queryId: `walsieve-chunks-${store}` };
  }

  async create(): Promise<void> {
    const { client } = this;
    const { database } = client.address;
    // A user may have rights in the database, and none to create it.
    const found = await client.rows(
      `SELECT 1 FROM system.databases WHERE name = ${quoteText(database)}`,
    );
    if (found.length === 0) {
      await client.command(`CREATE DATABASE IF NOT EXISTS ${quoteName(database)}`);
    }
    await client.command(
      `CREATE TABLE IF NOT EXISTS ${this.chunks} (${STAMP_COLUMNS},
        value_id UInt32, sequence Int32, data String, INDEX commits commit_lsn TYPE minmax GRANULARITY 16)
      ENGINE = ReplacingMergeTree ORDER BY (relation, value_id, commit_lsn, lsn, sequence)
      SETTINGS index_granularity = ${GRANULE_ROWS}, ${DURABLE.join(", ")}`,
    );
    await client.command(
      `CREATE TABLE IF NOT EXISTS ${this.tombstones} (${STAMP_COLUMNS})
      ENGINE = ReplacingMergeTree ORDER BY (commit_lsn, lsn, relation) SETTINGS ${
        DURABLE.join(", ")
      }`,
    );
  }

  async drop(): Promise<void> {
    const settings = { max_table_size_to_drop: 0 };
    for (const table of [this.chunks, this.tombstones]) {
      await this.client.command(`DROP TABLE IF EXISTS ${table}`, { settings });
    }
  }

  async requirePresent(): Promise<void> {
    const { origin, database } = this.client.address;
    const names = tableNames(this.store);
    const found = await this.client.rows(
      `SELECT name FROM system.tables
      WHERE database = ${quoteText(database)} AND name IN (${names.map(quoteText)})`,
    );
    if (found.length === names.length) return;
    throw new WalsieveError(
      "CHUNK_STORE_MISSING",
      `Expected the tables ${names.join(" and ")} in database ${database} at ${origin}, ` +
        `found ${found.length === 0 ? "neither" : `only ${found[0][0]}`}`,
      "Give --clickhouse the server and database that this state was made with. If the tables are " +
        "lost, start afresh with `walsieve drop` and a new run with --initial-load",
    );
  }

  /** The owner of each TOAST table that has chunks here. */
  async relations(): Promise<Map<number, number>> {
    const rows = await this.client.rows(`SELECT DISTINCT relation, owner FROM ${this.chunks}`);
    return new Map(rows.map(([relation, owner]) => [Number(relation), Number(owner)]));
  }

  /** Removes the births and tombstones that meet a condition, after all earlier writes. */
  async erase(condition: string): Promise<void> {
    for (const table of [this.chunks, this.tombstones]) {
      const sql = `SELECT 1 FROM ${table} WHERE ${condition} LIMIT 1`;
      const found = await this.client.rows(sql, this.inOrder);
      if (found.length > 0) await this.delete(table, condition, this.inOrder);
    }
  }

  /** Returns once no query can see the rows, whatever the user's profile says. */
  delete(table: string, condition: string, options: RequestOptions): Promise<void> {
    const settings = { lightweight_deletes_sync: 2 };
    return this.client.command(`DELETE FROM ${table} WHERE ${condition}`, { ...options, settings });
  }
}

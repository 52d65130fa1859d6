// The questions that a comparison asks of one ClickHouse table. A range is a share of the keys' hashes.

import { viewOf } from "../../../base/bytes.ts";
import type { Lsn } from "../../../wal/lsn.ts";
import { type ClickHouseClient, COMMAND_TIMEOUT_MILLISECONDS } from "../client.ts";
import { exactTextOf } from "../conversions.ts";
import { quoteName } from "../quote.ts";
import { Meta, type Target } from "../target.ts";
import { positionBefore } from "../version.ts";
import { HASH_LIMIT, hashSql, keyColumnsOf, placeColumnsOf } from "./digests.ts";
import { type RowDetails, SHOWN_BYTES } from "./source_rows.ts";

/** The number of some rows, and the sum of their digests. */
export interface Checksum {
  count: number;
  sum: number;
}

/** Only a change has this bit in its version. A loaded row has the load's LSN without it. */
const CHANGE_BIT = 1n << 63n;

const REQUEST = {
  timeoutMilliseconds: COMMAND_TIMEOUT_MILLISECONDS,
  // A user's profile may add FINAL to every SELECT, which would hide the tombstones.
  settings: { final: 0, max_query_size: 64 * 1024 * 1024 },
};

export class CopiedRows {
  readonly #client: ClickHouseClient;
  readonly #target: Target;
  readonly #table: string;
  readonly #key: string;
  readonly #digest: string;
  readonly #range: string;
  readonly #live: string;
  readonly #isChanged: string;

  /**
   * @param lsn The position of the comparison. Rows whose commits are at or after it count as changed.
   * @param rangeWidth How many hashes one range has.
   */
  constructor(client: ClickHouseClient, target: Target, lsn: Lsn, rangeWidth: number) {
    this.#client = client;
    this.#target = target;
    this.#table = client.table(target.name);
    this.#key = hashSql(target, keyColumnsOf(target));
    this.#digest = hashSql(target, target.columns);
    this.#range = `intDiv(${this.#key}, ${rangeWidth})`;
    // An expired row may outlast the tombstone or the version that replaced it.
    const expiry = target.placement?.ttl?.sql;
    this.#live = `${this.#table} FINAL WHERE NOT ${Meta.isDeleted}` +
      (expiry === undefined ? "" : ` AND (${expiry}) > now()`);
    this.#isChanged = `${Meta.version} >= toUInt128('${positionBefore(lsn) | CHANGE_BIT}')`;
  }

  /** Counts all versions and tombstones, and those that have been written since the position. */
  async count(): Promise<{ stored: number; changed: number }> {
    const [[stored, changed]] = await this.#numbers(
      `SELECT count(), countIf(${this.#isChanged}) FROM ${this.#table}`,
      2,
    );
    return { stored, changed };
  }

  /**
   * The checksums of the ranges from `from` up to `to`, without the keys that have changed, and those
   * keys. One statement gives both, so that they are of nearly the same moment.
   *
   * @param endLsn A version from this commit on cannot be the stream's, and so is no change.
   * @param known Further keys to leave out.
   */
  async checksums(
    { from, to }: { from: number; to: number },
    endLsn: Lsn,
    known: readonly number[],
  ): Promise<{ checksums: Map<number, Checksum>; changed: Set<number> }> {
    const isWithin = `${this.#range} BETWEEN ${from} AND ${to - 1}`;
    const changes = `${this.#table} WHERE ${this.#isChanged} AND ${isWithin} ` +
      `AND ${Meta.version} < toUInt128('${positionBefore(endLsn)}')`;
    const rows = await this.#numbers(
      `SELECT ${this.#range}, ${this.#checksum} FROM ${this.#live} AND ${isWithin}
        AND ${this.#key} NOT IN (SELECT ${this.#key} FROM ${changes})
        ${known.length > 0 ? `AND ${this.#key} NOT IN (${known})` : ""}
      GROUP BY ${this.#range}
      UNION ALL SELECT DISTINCT ${this.#key}, toUInt64(0), toUInt64(0) FROM ${changes}`,
      3,
    );
    const checksums = new Map<number, Checksum>();
    const changed = new Set(known);
    for (const [id, count, sum] of rows) {
      if (count > 0) checksums.set(id, { count, sum });
      else changed.add(id);
    }
    return { checksums, changed };
  }

  /** The checksum of each key in these ranges. */
  async keysIn(ranges: readonly number[]): Promise<Map<number, Checksum>> {
    const rows = await this.#numbers(
      `SELECT ${this.#key}, ${this.#checksum} FROM ${this.#live} AND ${this.#range} IN (${ranges})
      GROUP BY ${this.#key}`,
      3,
    );
    return new Map(rows.map(([key, count, sum]) => [key, { count, sum }]));
  }

  /** Those of these keys that have changed, each with the commit of its earliest such version. */
  async changesOf(keys: readonly number[]): Promise<[key: number, lsn: Lsn][]> {
    const rows = await this.#client.rows(
      `SELECT ${this.#key}, toString(bitShiftRight(min(${Meta.version}), 64)) FROM ${this.#table}
      WHERE ${this.#isChanged} AND ${this.#key} IN (${keys}) GROUP BY ${this.#key}`,
      REQUEST,
    );
    return rows.map(([key, lsn]) => [Number(key), BigInt(lsn)]);
  }

  /** By key, one row for each of these keys that has any. Its key ends with the sink's own columns. */
  async details(keys: readonly number[]): Promise<Map<number, RowDetails>> {
    const target = this.#target;
    const hashes = target.columns.map((column) => hashSql(target, [column]));
    const texts = [...keyColumnsOf(target), ...placeColumnsOf(target)].map((column) => {
      const text = exactTextOf(column) ?? `toString(${quoteName(column.name)})`;
      // The prefix tells a value from NULL.
      return `ifNull(concat('=', toValidUTF8(substring(${text}, 1, ${SHOWN_BYTES}))), '')`;
    });
    const rows = await this.#client.rows(
      `SELECT ${[this.#key, this.#digest, ...hashes, ...texts]} FROM ${this.#live}
        AND ${this.#key} IN (${keys}) LIMIT 1 BY ${this.#key}`,
      REQUEST,
    );
    return new Map(rows.map(([key, digest, ...rest]) => [Number(key), {
      digest: Number(digest),
      hashes: rest.slice(0, hashes.length).map(Number),
      key: rest.slice(hashes.length).map((text) => text === "" ? null : text.slice(1)),
    }]));
  }

  get #checksum(): string {
    return `count(), bitAnd(sum(${this.#digest}), ${HASH_LIMIT - 1})`;
  }

  /** The result of a query whose `width` columns are all UInt64, and below 2^53. */
  async #numbers(query: string, width: number): Promise<number[][]> {
    const view = viewOf(await this.#client.query(query, REQUEST));
    const numberAt = (at: number): number =>
      view.getUint32(8 * at, true) + view.getUint32(8 * at + 4, true) * 2 ** 32;
    return Array.from(
      { length: view.byteLength / 8 / width },
      (_, row) => Array.from({ length: width }, (_, column) => numberAt(row * width + column)),
    );
  }
}

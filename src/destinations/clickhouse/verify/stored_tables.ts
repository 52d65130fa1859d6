// What ClickHouse's journal says of its tables, read while a stream may be writing to it.

import { WalsieveError } from "../../../base/errors.ts";
import { UINT32 } from "../../../base/json.ts";
import type { Lsn } from "../../../wal/lsn.ts";
import type { ClickHouseClient } from "../client.ts";
import { HEAD, keyOfSource, readEntry, targetEntry } from "../journal_entries.ts";
import { JOURNAL_TABLE } from "../names.ts";
import { quoteText } from "../quote.ts";
import type { Target } from "../target.ts";

export interface StoredTable {
  readonly target: Target;
  /** The serial of its entry, which rises with each change. */
  readonly serial: string;
  /** Whether the journal has unfinished statements that name it. */
  readonly isChanging: boolean;
}

export interface StoredTables {
  /** By the OID of the source table or root. */
  readonly tables: ReadonlyMap<number, StoredTable>;
  /** The OIDs of those that are set aside until they are loaded again. */
  readonly outdated: ReadonlySet<number>;
  /** The commit at which the journal last changed a table. */
  readonly lsn: Lsn;
}

/** Reads the entries of one table, or else of all. */
export async function readStoredTables(
  client: ClickHouseClient,
  only?: number,
): Promise<StoredTables> {
  const journal = client.table(JOURNAL_TABLE);
  const condition = only === undefined
    ? ""
    : `WHERE key IN ('head', 'done', ${quoteText(keyOfSource(only))})`;
  const rows = await client.rows(`SELECT key, value, serial FROM ${journal} FINAL ${condition}`);
  const entries = new Map(rows.map(([key, value]) => [key, value]));
  const head = readEntry(entries, "head", HEAD, journal);
  const unfinished = JSON.stringify(head.steps.slice(readEntry(entries, "done", UINT32, journal)));
  const tables = new Map<number, StoredTable>();
  const outdated = new Set<number>();
  for (const [key, , serial] of rows.filter(([key]) => /^(table|retired) /.test(key))) {
    const target = readEntry(entries, key, targetEntry(key), journal);
    if (target?.isOutdated) outdated.add(target.oid);
    if (!target || target.isRetired) continue;
    // A statement has the quoted name in its text, and any other step the bare name as a member.
    const isChanging =
      unfinished.includes(JSON.stringify(client.table(target.name)).slice(1, -1)) ||
      unfinished.includes(JSON.stringify(target.name));
    tables.set(target.oid, { target, serial, isChanging });
  }
  return { tables, outdated, lsn: BigInt(head.position) >> 64n };
}

/** The statement that creates a table, or undefined if ClickHouse has none of this name. */
export async function createStatementOf(
  client: ClickHouseClient,
  name: string,
): Promise<string | undefined> {
  const [row] = await client.rows(
    `SELECT create_table_query FROM system.tables
    WHERE database = ${quoteText(client.address.database)} AND name = ${quoteText(name)}`,
  );
  return row?.[0];
}

/** Refuses a database that another source's stream has written to, or that has no journal. */
export async function requireOwnJournal(client: ClickHouseClient, systemId: bigint): Promise<void> {
  const journal = client.table(JOURNAL_TABLE);
  const exists = await createStatementOf(client, JOURNAL_TABLE) !== undefined;
  const rows = exists
    ? await client.rows(`SELECT key, value FROM ${journal} FINAL WHERE key = 'head'`)
    : [];
  const entries = new Map(rows.map(([key, value]) => [key, value]));
  const owner = rows.length > 0 ? readEntry(entries, "head", HEAD, journal).owner : undefined;
  if (owner?.match(/\d+/g)?.includes(`${systemId}`)) return;
  throw new WalsieveError(
    "CLICKHOUSE_STATE",
    `Database ${client.address.database}: expected the journal of system ${systemId}, found ` +
      (owner === undefined ? "none" : `that of ${owner}`),
    "If the database was dropped or replaced, start afresh: run `walsieve drop`, and then a new stream",
  );
}

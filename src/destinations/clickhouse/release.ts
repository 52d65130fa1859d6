// A database belongs to one source, so that a wrong URL cannot wipe another stream's tables. After
// pg_upgrade the source has a new system identifier, so `walsieve drop` gives the database up.

import type { ClickHouseClient } from "./client.ts";
import { JOURNAL_TABLE } from "./names.ts";
import { quoteText } from "./quote.ts";

/** `journal` is the quoted table. The release holds only while `systemId` owns the database. */
export function releaseStatement(journal: string, systemId: string): string {
  return `INSERT INTO ${journal} SELECT 'released', ${quoteText(JSON.stringify(systemId))}, ` +
    `max(serial) + 1 FROM ${journal}`;
}

/** Lets a stream from another source take the database over. */
export async function releaseDatabase(client: ClickHouseClient, systemId: bigint): Promise<void> {
  const found = await client.rows(
    `SELECT 1 FROM system.tables
    WHERE database = ${quoteText(client.address.database)} AND name = '${JOURNAL_TABLE}'`,
  );
  if (found.length === 0) return;
  await client.command(releaseStatement(client.table(JOURNAL_TABLE), `${systemId}`));
}

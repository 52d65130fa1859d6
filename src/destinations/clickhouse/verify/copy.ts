// ClickHouse's part in `walsieve verify` and `walsieve reload`. See docs/reference/verify.md.

import { exists } from "../../../fs/files.ts";
import { savedCatalog } from "../../../run/saved_catalog.ts";
import { cursorIn, isInUse } from "../../../run/state_folder.ts";
import { nameForMessage } from "../../../values/encoding.ts";
import type { CopiedTable, Copy, FollowedDatabase } from "../../copy.ts";
import { parseAddress, readPassword } from "../address.ts";
import { ClickHouseClient } from "../client.ts";
import { requestReload } from "../load/requests.ts";
import type { ClickHouseFlags } from "../plugin.ts";
import { SAVED_TABLES } from "../saved.ts";
import { rootOf, targetNameOf } from "../target.ts";
import { SourceSession } from "./source_session.ts";
import { readStoredTables, requireOwnJournal } from "./stored_tables.ts";
import { presentCatalog, progressOf } from "./stream_watch.ts";
import { chosenTables, Verification } from "./verification.ts";

export async function openCopy(flags: ClickHouseFlags, database: FollowedDatabase): Promise<Copy> {
  const { folder, log } = database;
  const { systemId } = cursorIn(folder)!;
  const client = new ClickHouseClient({
    address: SAVED_TABLES.in(progressOf(database))?.address ?? parseAddress(flags.clickhouse!),
    password: readPassword(flags.clickhousePasswordFile),
    onWarning: log.warn,
    maxRetries: 5,
  });
  await client.reach();
  await requireOwnJournal(client, systemId);
  return {
    async tables() {
      const { tables, lsn } = await readStoredTables(client);
      // A stopped stream needs no server for this, unless its tables have changed since its restart point.
      const { mirror: saved } = await savedCatalog(folder);
      const isCurrent = lsn <= saved.lsn && !await isInUse(folder);
      const mirror = isCurrent ? saved : await presentCatalog(database);
      return [...chosenTables(mirror, database)].map(([oid, [shape]]): CopiedTable => {
        const root = rootOf(shape);
        const target = tables.get(oid)?.target;
        return {
          oid,
          schema: nameForMessage(root.schema, shape.encoding),
          name: nameForMessage(root.name, shape.encoding),
          copyName: target && !target.isStaged ? target.name : targetNameOf(shape),
        };
      });
    },

    async *verify(oids, options) {
      const session = new SourceSession(database, systemId);
      try {
        yield* new Verification(database, session, client, options).run(oids);
      } finally {
        await session.close();
      }
    },

    async reload(oids) {
      const path = await requestReload(
        folder,
        database.oid,
        oids,
        "`walsieve reload` asked for it",
      );
      return () => !exists(path);
    },

    close: () => client.close(),
  };
}

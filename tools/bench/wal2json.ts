// wal2json's version 1 beside Debian's plugin, on the server that wrote the WAL.

import { takeSnapshot } from "../../src/commands/snapshot.ts";
import { clusterWithWal2json } from "../postgres/wal2json.ts";
import { fromRoot } from "../root.ts";
import type { Bench } from "./subjects.ts";
import { compare } from "./timing.ts";

/** The plugin exists only for Debian's PostgreSQL 15, so the workload is built anew each time. */
export async function benchWal2json(bench: Bench): Promise<void> {
  await using server = await clusterWithWal2json({
    archive: true,
    segmentMegabytes: 16,
    settings: { shared_buffers: "256MB", max_wal_size: "4GB" },
  });
  const snapshot = `${server.folder}/snapshot`;
  await server.sql("SELECT pg_create_logical_replication_slot('plugin', 'wal2json')");
  await takeSnapshot(server.conninfo(), snapshot, { force: false });
  await server.sql(Deno.readTextFileSync(fromRoot("fixtures/workloads/bench.sql")));
  await server.switchWal();
  // The plugin's text is counted and sent nowhere, which is the least that it can cost.
  const query = "SELECT count(*) FROM pg_logical_slot_peek_binary_changes('plugin', NULL, NULL)";
  const version2 = ["changes", server.archive, "--catalog", snapshot, "--format", "wal2json"];
  const version1 = [...version2, "-o", "format-version=1"];
  await compare("bench.sql on PostgreSQL 15", Math.min(bench.rounds, 3), [
    {
      name: "the plugin in the server",
      command: [`${server.bin}/psql`, "-Xc", query, server.conninfo()],
    },
    ...bench.inBothForms("version 1", version1),
    ...bench.inBothForms("version 1, include-default", [...version1, "-o", "include-default"]),
    ...bench.inBothForms("version 2", version2),
  ]);
}

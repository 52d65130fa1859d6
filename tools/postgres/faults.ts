import type { Cluster } from "./cluster.ts";

/**
 * Makes the server crash with a record half written, and restarts it. The record starts in one
 * segment, and its end in the next never reached the disk. It needs 1 MB segments and an archive.
 */
export async function tearRecord(cluster: Cluster, text: string): Promise<void> {
  await cluster.switchWal();
  const repeats = Math.ceil(1.2e6 / text.length);
  const lastSegment = await cluster.sql(`
    SELECT pg_logical_emit_message(true, 'torn', repeat('${text}', ${repeats})) \\gset
    SELECT pg_walfile_name(pg_current_wal_insert_lsn());
  `);
  await cluster.waitFor(
    "SELECT NOT EXISTS (SELECT FROM pg_ls_archive_statusdir() WHERE name LIKE '%.ready')",
  );
  await cluster.stop("immediate");
  await Deno.remove(`${cluster.data}/pg_wal/${lastSegment}`);
  await cluster.start();
}

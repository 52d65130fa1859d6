import type { Cluster } from "./cluster.ts";
import { dumpSegments } from "./waldump.ts";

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

/**
 * Makes the server crash in VACUUM FULL of a mapped catalog, once the map names the new file and before
 * the commit, and restarts it. Nothing may be streaming from it.
 */
export async function loseRewriteCommit(cluster: Cluster, catalog: string): Promise<void> {
  await cluster.switchWal();
  const segment = await cluster.sql(
    `VACUUM FULL ${catalog}; SELECT pg_walfile_name(pg_current_wal_insert_lsn())`,
  );
  await cluster.stop("immediate");
  const path = `${cluster.data}/pg_wal/${segment}`;
  const stdout = await dumpSegments(cluster.major, [path]);
  const [, low] = /^rmgr: RelMap[^]*?^rmgr: Transaction.*? lsn: \w+\/(\w+),.* COMMIT /m.exec(
    stdout,
  )!;
  const bytes = Deno.readFileSync(path);
  Deno.writeFileSync(path, bytes.fill(0, parseInt(low, 16) % bytes.length));
  await cluster.start();
}

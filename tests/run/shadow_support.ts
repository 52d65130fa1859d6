import assert from "node:assert/strict";
import type { Cluster } from "../../tools/postgres/cluster.ts";
import { run } from "../../tools/process.ts";
import { Running, type Site } from "./support.ts";

export function shadowArgs(site: Site, ...more: string[]) {
  return site.args("shadow", "--pg-bin", site.cluster.bin, "--pg-user", "nobody", ...more);
}

export function startShadow(site: Site, ...more: string[]) {
  return new Running(shadowArgs(site, ...more));
}

/** The shadow's URL for another database. */
export function inDatabase(url: string, database: string) {
  return url.replace(/@\/[^?]*/, `@/${database}`);
}

export async function query({ bin }: Cluster, url: string, script: string) {
  const args = ["-XAtq", "-v", "ON_ERROR_STOP=1", url];
  return (await run(`${bin}/psql`, args, { input: script })).stdout.trimEnd();
}

/** For a build with no pg_dump: the catalogs that define relations and functions. */
const DEFINITIONS = `
  SELECT oid, relname, relnamespace, relkind, relfilenode FROM pg_class ORDER BY 1;
  SELECT * FROM pg_attribute WHERE attrelid >= 16384 ORDER BY attrelid, attnum;
  SELECT pg_get_indexdef(indexrelid) FROM pg_index ORDER BY indexrelid;
  SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint ORDER BY oid;
  SELECT proname, prosrc FROM pg_proc WHERE oid >= 16384 ORDER BY oid`;

export async function schemaOf(cluster: Cluster, conninfo: string) {
  if (!cluster.has("pg_dump")) {
    return await query(cluster, conninfo, `SET search_path = pg_catalog; ${DEFINITIONS}`);
  }
  const { stdout } = await run(`${cluster.bin}/pg_dump`, ["--schema-only", conninfo]);
  // Newer releases bracket a dump with a random key.
  return stdout.replace(/^\\(un)?restrict .*$/gm, "");
}

/** Waits until the shadow has replayed all that the source has, and returns its URL. */
export async function caughtUp(site: Site, daemon: Running, source = site.cluster) {
  const lsn = await source.sql("SELECT pg_current_wal_flush_lsn()");
  await daemon.sees("ready");
  const { url } = (await site.status()).shadow;
  const isThere = () =>
    query(source, url, `SELECT pg_last_wal_replay_lsn() >= '${lsn}'`).catch(() => "f");
  await daemon.reaches(`replay to ${lsn}`, async () => await isThere() === "t");
  return url as string;
}

/** Compares the schema dump of every database that takes connections. */
export async function assertSameSchemas(site: Site, daemon: Running, source = site.cluster) {
  const url = await caughtUp(site, daemon, source);
  for (
    const name of (await source.sql("SELECT datname FROM pg_database WHERE datallowconn")).split(
      "\n",
    )
  ) {
    assert.equal(
      await schemaOf(source, inDatabase(url, name)),
      await schemaOf(source, source.conninfo(name)),
    );
  }
  return url;
}

export function isAlive(pid: number) {
  try {
    return !/^\d+ \(.*\) Z/.test(Deno.readTextFileSync(`/proc/${pid}/stat`));
  } catch {
    return false;
  }
}

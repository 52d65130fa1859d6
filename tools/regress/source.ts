// The server that the scripts run on.

import { cpSync } from "node:fs";
import { concat } from "../../src/base/bytes.ts";
import { Cluster, type ClusterOptions } from "../postgres/cluster.ts";
import type { Suite } from "./suite.ts";

/** PostgreSQL's own scripts expect this name. */
export const DATABASE = "regression";

const SCRIPT_SECONDS = 180;

export async function startSource(
  major: number,
  { hasChecksums, settings }: Pick<ClusterOptions, "hasChecksums" | "settings"> = {},
): Promise<Cluster> {
  const source = await Cluster.create(major, {
    archive: true,
    segmentMegabytes: 16,
    hasChecksums,
    settings: {
      autovacuum: "on",
      autovacuum_naptime: "10s",
      shared_buffers: "128MB",
      max_replication_slots: 20,
      ...settings,
    },
  });
  await source.sql(`CREATE DATABASE ${DATABASE}`);
  return source;
}

/**
 * Runs each script in a session of its own, and returns how many statements failed.
 *
 * @param prologue Gives SQL to run first in that session.
 */
export async function runScripts(
  source: Cluster,
  { scripts, data }: Suite,
  prologue: (index: number) => string = () => "",
): Promise<number> {
  // The server may not be able to read the suite's own folder, and must not write there.
  const folder = `${source.folder}/suite`;
  Deno.mkdirSync(`${folder}/results`, { recursive: true });
  source.own(`${folder}/results`);
  if (data) cpSync(data, `${folder}/data`, { recursive: true });
  const env = { PG_ABS_SRCDIR: folder, PG_ABS_BUILDDIR: folder };
  let failures = 0;
  for (const [index, { name, bytes }] of scripts.entries()) {
    const input = concat([new TextEncoder().encode(prologue(index)), bytes]);
    const args = ["-Xq", "-d", DATABASE];
    const signal = AbortSignal.timeout(SCRIPT_SECONDS * 1000);
    const { code, stderr } = await source.tool("psql", args, { input, env, signal, check: false });
    if (signal.aborted) throw new Error(`${name} did not end within ${SCRIPT_SECONDS} s`);
    if (code !== 0) throw new Error(`psql gave up on ${name}:\n${stderr.slice(-2000)}`);
    failures += stderr.match(/^ERROR: /gm)?.length ?? 0;
  }
  return failures;
}

export async function databasesOf(source: Cluster): Promise<string[]> {
  return (await source.sql("SELECT datname FROM pg_database WHERE datallowconn")).split("\n");
}

/** Stops all writing and archives the WAL. Returns the LSN of its end. */
export async function settle(source: Cluster): Promise<string> {
  source.configure({ autovacuum: "off" });
  await source.sql("SELECT pg_reload_conf()");
  for (const database of await databasesOf(source)) {
    await source.sql("CREATE EXTENSION IF NOT EXISTS amcheck SCHEMA pg_catalog", database);
  }
  await source.waitFor(
    "SELECT NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type LIKE 'autovacuum%')",
  );
  return await source.switchWal();
}

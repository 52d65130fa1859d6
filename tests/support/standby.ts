// An unmodified standby with no user files: the judge of filtered WAL.

import assert from "node:assert/strict";
import { existsSync, readdirSync, statSync } from "node:fs";
import { parseLsn } from "../../src/wal/lsn.ts";
import type { Cluster } from "../../tools/postgres/cluster.ts";

/** Picks the rows of `pg_class` whose files a standby needs. */
const isKept = (keepToast: boolean) =>
  `(oid < 16384 OR relname ~ '^pg_toast_\\d+' AND (substring(relname, '\\d+')::oid < 16384
    OR ${keepToast} AND relnamespace = 99 AND relpersistence = 'p'))`;

/** Statistics and large objects, with their TOAST and indexes, which a standby does not get. */
const IS_SIEVED = "oid IN (2619, 2696, 2840, 2841, 3429, 3433, 3430, 3431, 2613, 2683)";

async function databasesOf(cluster: Cluster) {
  return (await cluster.sql("SELECT datname FROM pg_database WHERE datallowconn")).split("\n");
}

/** The relation files in a data folder that hold something, and that a standby does not need. */
async function userFiles(source: Cluster, data: string, keepToast: boolean) {
  const kept = new Set<string>();
  const query = `SELECT pg_relation_filepath(oid) FROM pg_class WHERE ${isKept(keepToast)}`;
  for (const database of await databasesOf(source)) {
    for (const path of (await source.sql(query, database)).split("\n")) kept.add(path);
  }
  return readdirSync(data, { recursive: true, encoding: "utf8" }).filter((path) => {
    const [file, number] = /^(?:base|pg_tblspc\/\d+\/\w+)\/\d+\/(\d+)/.exec(path) ?? [];
    return Number(number) >= 16384 && !kept.has(file!) && statSync(`${data}/${path}`).size > 0;
  });
}

/** Installs amcheck, for the databases to come too. */
export async function installAmcheck(source: Cluster) {
  await source.sql("CREATE EXTENSION amcheck;\n\\c template1\nCREATE EXTENSION amcheck");
}

/** A stopped copy of the source, with no WAL and without the files of user relations. */
export async function catalogsOnly(source: Cluster, keepToast = false) {
  const standby = await source.backup(["-X", "none"]);
  for (const path of await userFiles(source, standby.data, keepToast)) {
    Deno.removeSync(`${standby.data}/${path}`);
  }
  return standby;
}

/**
 * How far a standby with no walreceiver has replayed, or 0 if it will not say: replaying a catalog's
 * rewrite cancels whichever session is just starting. This opens no database. A session there would
 * write and rename `pg_internal.init.PID`, and replay dies if that happens in a folder it is copying.
 */
async function positionOf(standby: Cluster) {
  const row = await standby.sql("IDENTIFY_SYSTEM", "replication=true").catch(() => undefined);
  return row ? parseLsn(row.split("|")[2]) : 0n;
}

/** Starts a copy as a standby, and waits until it has replayed a folder of WAL up to `lsn`. */
export async function replay(standby: Cluster, folder: string, lsn: string) {
  // The output is as private as the WAL that it was made from.
  standby.own(folder);
  for (const name of readdirSync(folder)) standby.own(`${folder}/${name}`);
  standby.configure({
    archive_mode: "off",
    max_standby_archive_delay: 0,
    restore_command: `cp ${folder}/%f %p`,
    allow_in_place_tablespaces: "on",
  });
  Deno.writeTextFileSync(`${standby.data}/standby.signal`, "");
  await standby.start();
  const deadline = Date.now() + 120_000;
  while (await positionOf(standby) < parseLsn(lsn)) {
    const isRunning = existsSync(`${standby.data}/postmaster.pid`);
    assert(isRunning && Date.now() < deadline, standby.log().slice(-3000));
    await new Promise((resolve) => setTimeout(resolve, 100));
  }
}

/** Checks the standby's catalogs, indexes and files, in every database. It needs amcheck. */
export async function assertShadows(source: Cluster, standby: Cluster, keepToast = false) {
  const contents = `
    SELECT format('SELECT %L, count(*), sum(hashtextextended(ROW(t.*)::text, 0)) FROM %s t',
      relname, oid::regclass)
    FROM pg_class WHERE relkind IN ('r', 't') AND ${isKept(keepToast)} AND NOT ${IS_SIEVED}
    ORDER BY oid \\gexec`;
  const soundness = `
    SELECT count(bt_index_check(oid, NOT ${IS_SIEVED})) > 100
    FROM pg_class WHERE relkind = 'i' AND ${isKept(keepToast)}`;
  for (const database of await databasesOf(source)) {
    const [expected, actual] = await Promise.all(
      [source, standby].map(async (cluster) => (await cluster.sql(contents, database)).split("\n")),
    );
    assert(expected.length > 60);
    assert.deepEqual(actual, expected, `the catalogs of ${database}`);
    assert.equal(await standby.sql(soundness, database), "t");
  }
  assert.deepEqual(await userFiles(source, standby.data, keepToast), []);
}

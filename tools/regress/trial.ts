// Runs one suite on a new source with a shadow, and judges both the shadow and the changes.

import type { ShadowMembers } from "../../src/destinations/shadow/monitor.ts";
import { readStatus } from "../../src/commands/status.ts";
import { takeSnapshot } from "../../src/commands/snapshot.ts";
import { pause } from "../../src/base/waiting.ts";
import { daemon, Follower, shadowOptions } from "../bench/follower.ts";
import type { Cluster } from "../postgres/cluster.ts";
import { run } from "../process.ts";
import { type CatalogCounts, compareCatalogs } from "./catalogs.ts";
import { type ChangeCounts, compareChanges } from "./changes.ts";
import { dumpSlot, SLOT } from "./commits.ts";
import type { Report } from "./differences.ts";
import { DATABASE, runScripts, settle } from "./source.ts";
import type { Suite } from "./suite.ts";
import { WALSIEVE } from "./walsieve.ts";

export interface Counts extends CatalogCounts, ChangeCounts {
  failedStatements: number;
}

export async function runTrial(source: Cluster, suite: Suite, report: Report): Promise<Counts> {
  const { major, archive, folder } = source;
  const [snapshot, dump] = [`${folder}/snapshot`, `${folder}/plugin.txt`];
  await using shadow = new Follower(
    await daemon(WALSIEVE, "shadow", source, ...shadowOptions(source)),
  );
  await shadow.ready();
  await source.sql(
    `SELECT pg_create_logical_replication_slot('${SLOT}', 'test_decoding')`,
    DATABASE,
  );
  await takeSnapshot(source.conninfo(DATABASE), snapshot, { force: false });

  const failedStatements = await runScripts(source, suite);
  const lsn = await settle(source);
  await dumpSlot(source, dump);
  const changes = await compareChanges({ major, archive, snapshot, dump }, report);
  const catalogs = await compareCatalogs(source, await caughtUp(source, shadow, lsn), report);
  return { failedStatements, ...changes, ...catalogs };
}

/** Waits for the shadow to replay up to an LSN, and returns its URL. */
async function caughtUp(source: Cluster, shadow: Follower, lsn: string): Promise<string> {
  let url = "";
  await shadow.until(async () => {
    await pause(100);
    url = (await readStatus(`${source.folder}/state`) as ShadowMembers).shadow?.url ?? "";
    if (url === "") return false;
    const args = ["-XAt", "-c", `SELECT pg_last_wal_replay_lsn() >= '${lsn}'`, url];
    return (await run(`${source.bin}/psql`, args, { check: false })).stdout === "t\n";
  });
  return url;
}

// Builds workloads on a real server, once, and keeps them under the tools folder.

import { existsSync } from "node:fs";
import { formatBytes } from "../../src/base/wording.ts";
import { takeSnapshot } from "../../src/commands/snapshot.ts";
import { SNAPSHOT_FORMAT } from "../../src/seed/snapshot.ts";
import { Cluster, type ServerSettings } from "../postgres/cluster.ts";
import { ensurePostgres, toolsFolder } from "../postgres/install.ts";
import { run } from "../process.ts";
import { fromRoot } from "../root.ts";
import type { Case } from "./timing.ts";

export const MAJOR = 17;

/** No checkpoint comes unasked, so a workload has the same page images every time. */
export const SETTINGS: ServerSettings = {
  shared_buffers: "512MB",
  max_wal_size: "32GB",
  checkpoint_timeout: "1d",
};

export interface Recipe {
  /** Names the cached folder. A changed recipe needs a new name, or that folder removed. */
  readonly name: string;
  readonly settings?: ServerSettings;
  /** What the cluster holds before the snapshot. Its WAL is not kept. */
  readonly setUp?: (cluster: Cluster) => Promise<unknown>;
  readonly work: (cluster: Cluster) => Promise<unknown>;
  /** Keep the data directory too, for {@link startServer}. */
  readonly keepsData?: boolean;
}

export interface Workload {
  /** The folder of 16 MB segments that the work wrote. */
  readonly wal: string;
  /** The catalogs from before the work, taken through the database `postgres`. */
  readonly snapshot: string;
  readonly data: string;
  /** The name and the size, for a title. */
  readonly label: string;
  /** `pg_waldump --stats` over all the segments. */
  readonly waldump: Case;
}

/** The script fixtures/workloads/bench.sql, or a multiple of it. */
export function benchSql(times = 1): string {
  const text = Deno.readTextFileSync(fromRoot("fixtures/workloads/bench.sql"));
  return `\\set batches ${2000 * times}\n${text}`;
}

export function benchWorkload(times = 1): Promise<Workload> {
  return workload({
    name: times === 1 ? "bench" : `bench-times-${times}`,
    work: (cluster) => cluster.sql(benchSql(times)),
  });
}

export async function workload(recipe: Recipe): Promise<Workload> {
  const folder = `${toolsFolder()}/bench-${SNAPSHOT_FORMAT.version}/${recipe.name}`;
  if (!existsSync(folder)) await build(recipe, folder);
  const wal = `${folder}/wal`;
  const names = segmentsIn(wal).filter((name) => !name.endsWith(".backup"));
  const bytes = names.length * Deno.statSync(`${wal}/${names[0]}`).size;
  const program = `${await ensurePostgres(MAJOR)}/pg_waldump`;
  return {
    wal,
    snapshot: `${folder}/snapshot`,
    data: `${folder}/data`,
    label: `${recipe.name}, ${formatBytes(bytes)} of WAL`,
    waldump: {
      name: "pg_waldump --stats",
      command: [program, "--stats", "--path", wal, names[0], names.at(-1)!],
    },
  };
}

/** Starts a server on a workload's kept data directory, which outlives it. */
export async function startServer(
  { data }: Workload,
  settings: ServerSettings = {},
): Promise<Cluster> {
  const cluster = new Cluster(MAJOR, await ensurePostgres(MAJOR));
  await Deno.symlink(data, cluster.data);
  cluster.configure({ archive_mode: "off", listen_addresses: "", port: 5432, ...settings });
  await cluster.start();
  return cluster;
}

async function build({ settings, setUp, work, keepsData }: Recipe, folder: string): Promise<void> {
  console.error(`Building ${folder}`);
  // An interrupted build must not pass for a finished one.
  const unfinished = `${folder}.unfinished`;
  if (existsSync(unfinished)) await Deno.remove(unfinished, { recursive: true });
  await Deno.mkdir(unfinished, { recursive: true, mode: 0o755 });
  await using cluster = await Cluster.create(MAJOR, {
    segmentMegabytes: 16,
    archive: true,
    settings: { ...SETTINGS, ...settings },
  });
  await setUp?.(cluster);
  await cluster.switchWal();
  for (const name of segmentsIn(cluster.archive)) {
    await Deno.remove(`${cluster.archive}/${name}`);
  }
  await takeSnapshot(cluster.conninfo(), `${unfinished}/snapshot`, { force: false });
  await work(cluster);
  await cluster.switchWal();
  const lastSegment = segmentsIn(cluster.archive).at(-1)!;
  await cluster.stop();
  // Stopping a server archives one more segment.
  for (const name of segmentsIn(cluster.archive)) {
    if (name > lastSegment) await Deno.remove(`${cluster.archive}/${name}`);
  }
  // Unlike a rename, `mv` can cross file systems.
  await run("mv", [cluster.archive, `${unfinished}/wal`]);
  if (keepsData) await run("mv", [cluster.data, `${unfinished}/data`]);
  await Deno.rename(unfinished, folder);
}

export function segmentsIn(folder: string): string[] {
  return [...Deno.readDirSync(folder)].map(({ name }) => name).sort();
}

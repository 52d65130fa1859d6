// Debian's wal2json plugin, which tests and benchmarks compare walsieve with.

import { existsSync } from "node:fs";
import { Cluster, type ClusterOptions } from "./cluster.ts";
import { aptInstall } from "./install.ts";

const DEBIAN = "/usr/lib/postgresql/15";

/** Starts Debian's PostgreSQL 15, which can load the plugin. */
export async function clusterWithWal2json(options: ClusterOptions): Promise<Cluster> {
  const library = `${DEBIAN}/lib/wal2json.so`;
  if (!existsSync(library)) await aptInstall(["postgresql-15", "postgresql-15-wal2json"]);
  if (!existsSync(library)) throw new Error("This needs Debian's postgresql-15-wal2json");
  const cluster = await Cluster.create(15, { ...options, bin: `${DEBIAN}/bin` });
  // Newer minor releases take only the plugins that this setting lists.
  if (await cluster.sql("SELECT current_setting('output_plugin_libraries', true)")) {
    cluster.configure({ output_plugin_libraries: "wal2json" });
    await cluster.sql("SELECT pg_reload_conf()");
    await cluster.waitFor("SELECT current_setting('output_plugin_libraries') = 'wal2json'");
  }
  return cluster;
}

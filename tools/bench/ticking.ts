// A server with a steady flow of small transactions, each of which inserts the time just before its
// commit. Commits are not flushed to disk.

import { freePort } from "../free_port.ts";
import { Cluster, type ServerSettings } from "../postgres/cluster.ts";
import { MAJOR } from "./workloads.ts";

/** pgbench's own transaction of four changes and then the time, or the time alone. */
export const SCRIPTS = ["pgbench", "one-row"] as const;
type Script = typeof SCRIPTS[number];

const INSERT =
  "INSERT INTO tick VALUES (extract(epoch FROM clock_timestamp()) * 1e6, 'a short note');";

export async function tickingServer(settings: ServerSettings = {}): Promise<Cluster> {
  const server = await Cluster.create(MAJOR, {
    segmentMegabytes: 16,
    settings: { autovacuum: "on", listen_addresses: "127.0.0.1", port: freePort(), ...settings },
  });
  await server.sql("CREATE TABLE tick (at bigint, note text)");
  await server.tool("pgbench", ["--initialize", "--quiet"]);
  const { stdout, stderr } = await server.tool("pgbench", ["--show-script", "tpcb-like"]);
  const texts = {
    pgbench: (stdout + stderr).replace("END;", `${INSERT}\nEND;`),
    "one-row": INSERT,
  };
  for (const name of SCRIPTS) Deno.writeTextFileSync(`${server.folder}/${name}.sql`, texts[name]);
  return server;
}

export function tick(
  server: Cluster,
  seconds: number,
  script: Script = "pgbench",
  rate = 1000,
): Promise<unknown> {
  const pace = ["-R", `${rate}`, "-T", `${seconds}`];
  return server.tool("pgbench", ["-n", "-M", "prepared", "-f", `${script}.sql`, ...pace]);
}

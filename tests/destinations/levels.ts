// Rotates the source's wal_level, so that a test meets both at no cost in time.

import type { Cluster, ClusterOptions, ServerSettings } from "../../tools/postgres/cluster.ts";
import { rotated } from "../../tools/rotation.ts";

export type Level = "replica" | "logical";

/** Neighbouring majors get different levels, which the commit rotates. */
export function levelFor(major: number) {
  const chosen = Deno.env.get("WALSIEVE_WAL_LEVEL") as Level | undefined;
  return chosen || rotated<Level>("level", ["replica", "logical"], major);
}

/** The options with this major's level, unless they name one. */
export function withLevel(major: number, options: ClusterOptions = {}): ClusterOptions {
  return { ...options, settings: { wal_level: levelFor(major), ...options.settings } };
}

export const LOGICAL = { settings: { wal_level: "logical" } };
export const REPLICA = { settings: { wal_level: "replica" } };

export async function restartAt(
  cluster: Cluster,
  level: Level | "minimal",
  more: ServerSettings = {},
) {
  await cluster.stop();
  cluster.configure({ wal_level: level, ...more });
  await cluster.start();
}

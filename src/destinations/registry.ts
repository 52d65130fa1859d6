// Every destination, a line each.

import type { Monitor } from "../run/monitor.ts";
import { clickhouse } from "./clickhouse/plugin.ts";
import { lines } from "./lines/plugin.ts";
import { parquet } from "./parquet/plugin.ts";
import type { Plugin } from "./plugin.ts";
import { segments } from "./segments/plugin.ts";
import { shadow } from "./shadow/plugin.ts";

/** The first takes the changes unless another is chosen. */
export const PLUGINS: readonly Plugin<never>[] = [
  lines,
  clickhouse,
  parquet,
  shadow,
  segments,
];

export function loadMonitors(): Promise<Monitor[]> {
  return Promise.all(PLUGINS.flatMap((plugin) => plugin.monitor?.() ?? []));
}

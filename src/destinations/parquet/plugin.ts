// A change log for each table, as Parquet files in a folder or on S3. See docs/reference/parquet.md.

import type { Plugin } from "../plugin.ts";
import { DEFAULTS, type ParquetFlags } from "./flags.ts";

const commands = ["changes", "stream"] as const;

export const parquet: Plugin<ParquetFlags> = {
  name: "parquet",
  title: "Parquet",
  flags: [{
    usage: "--parquet <dir>",
    help: "keep a change log for each table in this folder, or under s3://BUCKET/PREFIX",
    takes: "path",
    commands,
    isRemembered: true,
  }, {
    usage: "--parquet-mb <mb>",
    help: `end a file at this size, before compression (default: ${DEFAULTS.parquetMb})`,
    takes: "count",
    max: 4096,
    commands,
  }, {
    usage: "--parquet-seconds <s>",
    help: `the longest that a change waits for its file (default: ${DEFAULTS.parquetSeconds})`,
    takes: "count",
    max: 86_400,
    commands: ["stream"],
  }],
  examples: {
    changes: ["/archive --catalog shop.snapshot --parquet lake"],
    stream: ["--source dbname=shop --state state --parquet s3://lake/postgres"],
  },
  output: async (flags, options) => (await import("./output.ts")).configureParquet(flags, options),
  // Each database has a folder of its own within the one that the flag names.
  flagsFor: () => Promise.resolve({}),
  async drop(_flags, state, log) {
    if (state.cursor?.fixed.parquet) await (await import("./drop.ts")).drop(state, log);
  },
  monitor: async () => (await import("./monitor.ts")).monitor,
};

// Tables in ClickHouse, and the chunk store beside them. See docs/reference/clickhouse.md.

import type { Flag } from "../flags.ts";
import type { Plugin } from "../plugin.ts";
import { DEFAULTS, MAX_JOBS } from "./defaults.ts";
import type { TableRule } from "./rule_schema.ts";

export interface ClickHouseFlags {
  readonly clickhouse?: string;
  readonly clickhousePasswordFile?: string;
  readonly clickhouseTimeout?: number;
  readonly cluster?: string;
  readonly appendOnly?: string;
  readonly asText?: string[];
  readonly commitTimeColumn?: string;
  /** By `table` or `schema.table`. Only a configuration file gives these. */
  readonly tables?: Readonly<Record<string, TableRule>>;
  readonly dropTables?: boolean;
  readonly loadSource?: string;
  readonly loadJobs?: number;
  readonly loadRangeMb?: number;
  readonly batchRows?: number;
  readonly batchMb?: number;
  readonly batchMs?: number;
}

const commands = ["changes", "stream"] as const;
const remembered = { commands, isRemembered: true };

const FLAGS: readonly Flag[] = [{
  usage: "--clickhouse <url>",
  help: "replicate the tables to http[s]://[user@]host:port/DATABASE",
  ...remembered,
}, {
  usage: "--clickhouse-password-file <path>",
  help: "a file whose first line is the password (default: the variable CLICKHOUSE_PASSWORD)",
  takes: "path",
  commands: [...commands, "drop", "verify", "reload"],
}, {
  usage: "--clickhouse-timeout <s>",
  help:
    `send an insert again after this many seconds with no answer (default: ${DEFAULTS.clickhouseTimeout})`,
  takes: "count",
  max: 86_400,
  commands,
}, {
  usage: "--cluster <name>",
  help: "create replicated tables on this ClickHouse cluster",
  ...remembered,
}, {
  usage: "--append-only <tables>",
  help: "keep these tables as change logs; separate names with commas",
  ...remembered,
}, {
  usage: "--as-text <table.column>",
  help: "keep a column as PostgreSQL's text; repeat for more",
  takes: "list",
  ...remembered,
}, {
  usage: "--commit-time-column <name>",
  help: "add a column with the commit time of each row's last change",
  ...remembered,
}, {
  usage: "--drop-tables",
  help: "drop a table in ClickHouse when it is dropped on the source",
  ...remembered,
}, {
  usage: "--load-source <conn>",
  help: "load tables from this standby of the source",
  commands: ["stream"],
}, {
  usage: "--load-jobs <n>",
  help: `how many ranges of pages a load copies at once (default: ${DEFAULTS.loadJobs})`,
  takes: "count",
  max: MAX_JOBS,
  commands: ["stream"],
}, {
  usage: "--load-range-mb <mb>",
  help: `the size of each range that a load copies (default: ${DEFAULTS.loadRangeMb})`,
  takes: "count",
  max: 1024,
  commands: ["stream"],
}, {
  usage: "--batch-rows <n>",
  help: `the most rows in a batch (default: ${DEFAULTS.batchRows})`,
  takes: "count",
  max: 2 ** 31,
  commands,
}, {
  usage: "--batch-mb <mb>",
  help: `the largest size of a batch (default: ${DEFAULTS.batchMb})`,
  takes: "count",
  // A batch is one buffer.
  max: 1024,
  commands,
}, {
  usage: "--batch-ms <ms>",
  help: `the longest that a batch waits before it is sent (default: ${DEFAULTS.batchMs})`,
  takes: "count",
  max: 3600_000,
  commands,
}];

export const clickhouse: Plugin<ClickHouseFlags> = {
  name: "clickhouse",
  title: "ClickHouse",
  flags: FLAGS,
  examples: {
    changes: ["/archive --catalog shop.snapshot --clickhouse http://localhost:8123/shop"],
    stream: [
      "--source dbname=shop --state state --clickhouse http://localhost:8123/shop",
    ],
  },
  tableRule: async () => (await import("./rule_schema.ts")).TABLE_RULE,
  output: async (flags, options) => (await import("./output.ts")).configureTables(flags, options),
  toastStore: async (flags, options) =>
    (await import("./output.ts")).configureChunkStore(flags, options),
  flagsFor: async ({ clickhouse }, database) => ({
    clickhouse: (await import("./address.ts")).urlFor(clickhouse!, database),
  }),
  monitor: async () => (await import("./monitor.ts")).monitor,
  openCopy: async (flags, database) =>
    await (await import("./verify/copy.ts")).openCopy(flags, database),
  drop: async (flags, state, log) => await (await import("./drop.ts")).drop(flags, state, log),
};

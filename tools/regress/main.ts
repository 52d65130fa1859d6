// `deno task regress [OPTION...] FOLDER...` runs each folder's SQL on a new source. At wal_level=logical it
// compares a shadow's catalogs with the source's, and walsieve's changes with test_decoding's. At replica
// it compares the changes with test_decoding's on a twin.

import { existsSync } from "node:fs";
import { parseArgs } from "node:util";
import type { Cluster, ServerSettings } from "../postgres/cluster.ts";
import { MAJORS } from "../postgres/install.ts";
import { SERVER_ONLY_MAJOR } from "../postgres/server_only.ts";
import type { ChangeCounts } from "./changes.ts";
import type { Report } from "./differences.ts";
import { startSource } from "./source.ts";
import { readSuite, type Suite } from "./suite.ts";
import { runTrial } from "./trial.ts";
import { runTwins, TWIN_SETTINGS } from "./twins.ts";

/** Each option's values. The first is the default. */
const CHOICES: Readonly<Record<string, readonly string[]>> = {
  "major": [...MAJORS.toReversed(), SERVER_ONLY_MAJOR].map(String),
  "wal-level": ["logical", "replica"],
  "checksums": ["on", "off"],
  "wal-compression": ["off", "pglz", "lz4", "zstd"],
};

const { values, positionals: folders } = parseArgs({
  args: Deno.args,
  options: {
    ...Object.fromEntries(Object.keys(CHOICES).map((name) => [name, { type: "string" as const }])),
    keep: { type: "boolean" },
  },
  allowPositionals: true,
  strict: false,
});
const { keep, ...given }: Record<string, unknown> = values;
const isValid = Object.entries(given).every(([name, value]) => CHOICES[name]?.includes(`${value}`));
if (!isValid || folders.length === 0) {
  const options = Object.entries(CHOICES).map(([name, list]) => `[--${name} ${list.join("|")}]`);
  refuse(`Usage: deno task regress ${options.join(" ")} [--keep] FOLDER...`);
}
const chosen = (name: string): string => `${given[name] ?? CHOICES[name][0]}`;
const major = Number(chosen("major"));
const suites = folders.map((folder) => {
  const suite = existsSync(folder) ? readSuite(folder) : refuse(`${folder} does not exist`);
  for (const { name, reason } of suite.leftOut) {
    console.log(`Left out ${folder}: ${name}, ${reason}`);
  }
  return suite.scripts.length > 0 ? suite : refuse(`${folder} has no script to run`);
});

/** Starts a server, which lasts until its suite has been judged. */
type Start = (settings?: ServerSettings) => Promise<Cluster>;

for (const [index, suite] of suites.entries()) {
  console.log(`Running ${folders[index]} on PostgreSQL ${major}`);
  let differences = 0;
  const report: Report = (difference) => {
    differences++;
    console.log(difference);
  };
  const servers: Cluster[] = [];
  const start: Start = async (settings) => {
    const server = await startSource(major, {
      hasChecksums: chosen("checksums") === "on",
      settings: { wal_compression: chosen("wal-compression"), ...settings },
    });
    servers.push(server);
    return server;
  };
  try {
    const judge = chosen("wal-level") === "logical" ? judgeAtLogical : judgeAtReplica;
    const summary = await judge(start, suite, report);
    for (const line of [...summary, `Differences: ${differences}`]) console.log(`  ${line}`);
    if (differences > 0) Deno.exitCode = 1;
  } finally {
    for (const server of servers) {
      if (keep) console.log(`  Kept ${server.folder}`);
      await (keep ? server.stop() : server[Symbol.asyncDispose]());
    }
  }
}

async function judgeAtLogical(start: Start, suite: Suite, report: Report): Promise<string[]> {
  const counts = await runTrial(await start(), suite, report);
  return [
    ...summaryOf(suite, counts),
    `Catalogs: ${counts.rows} rows of ${counts.catalogs} catalogs in ${counts.databases} ` +
    `databases, ${counts.indexes} indexes`,
  ];
}

async function judgeAtReplica(start: Start, suite: Suite, report: Report): Promise<string[]> {
  const source = await start({ ...TWIN_SETTINGS, wal_level: "replica" });
  const twins = { source, twin: await start(TWIN_SETTINGS), witness: await start(TWIN_SETTINGS) };
  const counts = await runTwins(twins, suite, report);
  const total = { transactions: 0, lines: 0 };
  const details = [...counts.varying].map(([name, { transactions, lines }]) => {
    total.transactions += transactions;
    total.lines += lines;
    return `  ${name}: ${transactions} transactions, ${lines} lines`;
  });
  return [
    ...summaryOf(suite, counts),
    `Not deterministic: ${total.transactions} more transactions, ${total.lines} lines`,
    ...details,
  ];
}

function summaryOf(suite: Suite, counts: ChangeCounts & { failedStatements: number }): string[] {
  return [
    `Files: ${suite.scripts.length} run, ${suite.leftOut.length} left out; ` +
    `${counts.failedStatements} statements failed`,
    `Changes: ${counts.transactions} transactions, ${counts.pluginLines} lines of ` +
    `test_decoding, ${counts.printedLines} of deltaflood`,
  ];
}

function refuse(message: string): never {
  console.error(message);
  Deno.exit(2);
}

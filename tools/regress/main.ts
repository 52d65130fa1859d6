// `deno task regress [--major N] [--keep] FOLDER...` runs each folder's SQL on a new source, and
// compares a shadow's catalogs with the source's and walsieve's changes with test_decoding's.

import { existsSync } from "node:fs";
import { parseArgs } from "node:util";
import { MAJORS } from "../postgres/install.ts";
import { startSource } from "./source.ts";
import { readSuite } from "./suite.ts";
import { runTrial } from "./trial.ts";

const { values: { major: wanted, keep, ...unknown }, positionals: folders } = parseArgs({
  args: Deno.args,
  options: { major: { type: "string" }, keep: { type: "boolean" } },
  allowPositionals: true,
  strict: false,
});
const major = Number(wanted ?? MAJORS.at(-1));
if (Object.keys(unknown).length > 0 || !MAJORS.includes(major) || folders.length === 0) {
  refuse(`Usage: deno task regress [--major ${MAJORS.join("|")}] [--keep] FOLDER...`);
}
const suites = folders.map((folder) => {
  const suite = existsSync(folder) ? readSuite(folder) : refuse(`${folder} does not exist`);
  for (const { name, reason } of suite.leftOut) {
    console.log(`Left out ${folder}: ${name}, ${reason}`);
  }
  return suite.scripts.length > 0 ? suite : refuse(`${folder} has no script to run`);
});

for (const [index, suite] of suites.entries()) {
  console.log(`Running ${folders[index]} on PostgreSQL ${major}`);
  let differences = 0;
  const source = await startSource(major);
  try {
    const counts = await runTrial(source, suite, (difference) => {
      differences++;
      console.log(difference);
    });
    console.log([
      `  Files: ${suite.scripts.length} run, ${suite.leftOut.length} left out; ` +
      `${counts.failedStatements} statements failed`,
      `  Changes: ${counts.transactions} transactions, ${counts.pluginLines} lines of ` +
      `test_decoding, ${counts.printedLines} of deltaflood`,
      `  Catalogs: ${counts.rows} rows of ${counts.catalogs} catalogs in ${counts.databases} ` +
      `databases, ${counts.indexes} indexes`,
      `  Differences: ${differences}`,
    ].join("\n"));
    if (differences > 0) Deno.exitCode = 1;
  } finally {
    if (keep) {
      console.log(`  Kept ${source.folder}`);
      await source.stop();
    } else await source[Symbol.asyncDispose]();
  }
}

function refuse(message: string): never {
  console.error(message);
  Deno.exit(2);
}

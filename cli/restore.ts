import { warnOfFoldersWithoutWal } from "../src/archive/near_miss.ts";
import { streamAmong } from "../src/archive/plan.ts";
import { usageError } from "../src/base/errors.ts";
import type { Format } from "../src/recover/undo/summary.ts";
import type { WalInput } from "../src/restore/backup_wal.ts";
import type { Target } from "../src/restore/target.ts";
import { writeOutput } from "../src/stdio/stdio.ts";
import type { Lsn } from "../src/wal/lsn.ts";
import { Command, Option } from "./commander.ts";
import { parseDatabase } from "./database_option.ts";
import {
  type InputFlags,
  inputOptions,
  parseCount,
  parseMoneyDigits,
  parsePath,
  parsePosition,
  withWalOptions,
} from "./input_options.ts";
import { LOG, say } from "./messages.ts";
import { onlyDatabase, parseXid } from "./recovery_options.ts";
import { cleanUpOnSignal } from "./signals.ts";
import { parseTime } from "./times.ts";

interface Flags extends InputFlags {
  backup: string;
  source?: string;
  copyDir?: string;
  dbname?: string;
  table: string[];
  excludeTable?: string[];
  beforeXid?: number;
  endTime?: bigint;
  endpos?: Lsn;
  latest?: boolean;
  format: Format;
  dataOnly?: boolean;
  into?: string;
  unknownAsHex?: boolean;
  moneyDigits?: number;
  memory: number;
  spillDir?: string;
  quiet?: boolean;
}

const HELP = `
Examples:
  walsieve restore /archive --backup /backup --dbname shop --table customer \\
    --before-xid 4711 > customer.sql
  walsieve restore /archive --backup /backup --dbname shop --table orders \\
    --before-xid 4712 --data-only > orders.sql
  walsieve restore --backup /var/lib/pgbackrest --dbname shop --table customer \\
    --end-time "2026-03-01 03:00+01" --format csv > customer.csv

\`walsieve transactions\` finds the xid of a DROP or TRUNCATE. walsieve never runs the
script. Read it, and then: psql -X -d shop -f customer.sql`;

const add = (text: string, earlier: string[] = []): string[] => [...earlier, text];

export function restoreCommand(): Command {
  return withWalOptions(new Command("restore"), "; a repository has its own")
    .summary("print tables as they were, from a backup and the WAL after it")
    .description(
      "Prints tables as they were before a transaction, at a time or at an LSN. It reads only " +
        "their files and the catalogs from the backup, and needs no server.",
    )
    .requiredOption("--backup <path>", "a base backup, or a repository of them", parsePath)
    .requiredOption("--table <pattern>", "a table, as for pg_dump; repeat for more", add)
    .option("--exclude-table <pattern>", "leave out these tables; repeat for more", add)
    .option("--dbname <db>", "the database, by name or OID", onlyDatabase)
    .option("--before-xid <n>", "stop just before this transaction commits", parseXid)
    .option(
      "--end-time <time>",
      'stop after the commits up to this time: with its zone, or as "10 minutes ago"',
      parseTime,
    )
    .option("--endpos <lsn>", "stop after the records at or before this LSN", parsePosition)
    .option("--latest", "stop where the WAL ends")
    .addOption(
      new Option("--format <format>", "a script with the tables' definitions, or only the rows")
        .choices(["sql", "csv", "json"]).default("sql"),
    )
    .option("--data-only", "in sql, put the rows into tables that still exist, as after TRUNCATE")
    .option("--into <schema>", "in sql, create copies of the tables in this schema")
    .option("--source <conn>", "a server, for the WAL that it has not archived")
    .option(
      "--copy-dir <dir>",
      "where --source keeps its copy of the WAL (default: ~/.local/state/walsieve)",
      parsePath,
    )
    .option("--unknown-as-hex", "in csv and json, print values of unknown types as stored bytes")
    .option(
      "--money-digits <n>",
      "the fraction digits of money, where the backup does not tell",
      parseMoneyDigits,
    )
    .option("--memory <mb>", "memory for changed pages; more spills to disk", parseCount, 64)
    .option(
      "--spill-dir <dir>",
      "where to spill, and to unpack the tables' files (default: the temporary folder)",
      parsePath,
    )
    .option("-q, --quiet", "print no summary")
    .addHelpText("after", HELP)
    .action(run);
}

async function run(paths: string[], flags: Flags): Promise<void> {
  const { backup, format, dataOnly, into, unknownAsHex, moneyDigits, spillDir } = flags;
  const target = targetOf(flags);
  if (unknownAsHex && format === "sql") {
    throw usageError(
      "PostgreSQL cannot read a value back from its stored bytes",
      "Pass --unknown-as-hex only with --format csv or json",
    );
  }
  if (dataOnly && into !== undefined) {
    throw usageError("--into creates tables, and --data-only creates none", "Pass one of them");
  }
  if ((dataOnly || into !== undefined) && format !== "sql") {
    throw usageError(
      `${dataOnly ? "--data-only" : "--into"} is for the script, and ${format} has only the rows`,
      "Leave it out, or pass --format sql",
    );
  }
  const release = cleanUpOnSignal();
  const { input, database } = await openWal(paths, flags);
  const { restore } = await import("../src/commands/restore.ts");
  const summary = await restore({
    backup,
    input,
    database,
    target,
    tablePatterns: flags.table,
    excludeTablePatterns: flags.excludeTable,
    format,
    dataOnly,
    into,
    unknownAsHex,
    moneyDigits,
    memoryBytes: flags.memory * 2 ** 20,
    spillDir,
    log: LOG,
    write(bytes) {
      // The bar would get among the rows.
      if (Deno.stdout.isTerminal()) say("");
      writeOutput(bytes);
    },
  }).finally(release);
  say(flags.quiet ? "" : summary.join("\n"));
}

function targetOf({ beforeXid, endTime, endpos, latest }: Flags): Target {
  const targets: Target[] = [];
  if (beforeXid !== undefined) targets.push({ kind: "xid", xid: beforeXid });
  if (endTime !== undefined) targets.push({ kind: "time", time: endTime });
  if (endpos !== undefined) targets.push({ kind: "lsn", lsn: endpos });
  if (latest) targets.push({ kind: "latest" });
  if (targets.length === 1) return targets[0];
  throw usageError(
    targets.length === 0 ? "There is nothing to say where to stop" : "There are several targets",
    "Pass one of --before-xid, --end-time, --endpos and --latest",
  );
}

async function openWal(
  paths: string[],
  flags: Flags,
): Promise<{ input: WalInput; database?: string | number }> {
  const { source, copyDir } = flags;
  const input = inputOptions(paths, flags, true);
  const database = parseDatabase(flags.dbname);
  if (input.inputs.length > 0 && streamAmong(input.inputs) !== undefined) {
    throw usageError("The WAL is read more than once, so it cannot be a pipe", "Name its folder");
  }
  await warnOfFoldersWithoutWal(input.inputs, LOG.warn);
  if (source === undefined) {
    if (copyDir === undefined) return { input, database };
    throw usageError("--copy-dir is for the WAL of --source", "Pass --source, or leave it out");
  }
  const { copySource } = await import("../src/recover/copy/copy_source.ts");
  const { resolveSettings } = await import("../src/pg/settings.ts");
  const { folder, timelines } = await copySource(source, {
    copyDir,
    needsCatalog: false,
    log: LOG,
  });
  const timeline = input.timeline ?? timelines.at(-1)!.timeline;
  return {
    input: { ...input, inputs: [...input.inputs, folder], timeline },
    database: database ?? (await resolveSettings(source, {})).database,
  };
}

import { usageError } from "../src/base/errors.ts";
import type { KeepOptions } from "../src/catalog/data_catalogs.ts";
import { noSuchDatabase } from "../src/catalog/rows.ts";
import type { Boundary } from "../src/classify/boundaries.ts";
import type { Counts, Grouping, Report } from "../src/commands/classify.ts";
import { formatLsn, type Lsn } from "../src/wal/lsn.ts";
import { formatTime } from "../src/wal/time.ts";
import { Command, Option } from "./commander.ts";
import {
  formatBytes,
  formatCount,
  formatShare,
  formatTable,
  plural,
  printable,
  printableJson,
  shareBar,
} from "../src/base/wording.ts";
import {
  type InputFlags,
  inputOptions,
  loadCatalog,
  parseCount,
  parsePosition,
  withInputOptions,
} from "./input_options.ts";
import { chooseDatabase, parseDatabase } from "./database_option.ts";
import { keepFlags } from "../src/destinations/flags.ts";
import { withFlags } from "./destination_options.ts";
import { say } from "./messages.ts";
import { parseTime } from "./times.ts";
import { writeOutput } from "../src/stdio/stdio.ts";

interface Flags extends InputFlags, KeepOptions {
  by: Grouping;
  top?: number;
  startpos?: Lsn;
  endpos?: Lsn;
  startTime?: bigint;
  endTime?: bigint;
  boundaries?: boolean;
  dbname?: string;
  keepToast?: boolean;
  json?: boolean;
}

const EXAMPLES = `
Examples:
  walsieve classify /archive
  walsieve classify $PGDATA/pg_wal --by record --json
  walsieve classify /archive --catalog shop.snapshot --by relation
  walsieve classify /archive --catalog shop.snapshot --by relation --top 10 \\
    --start-time "2026-03-01 22:00+01" --end-time "2026-03-02 06:00+01"
  walsieve classify /archive --catalog shop.snapshot --boundaries`;

export function classifyCommand(): Command {
  const groupings: Grouping[] = ["class", "rmgr", "record", "relation"];
  const command = withInputOptions(new Command("classify"))
    .summary("count records and bytes, or list schema changes")
    .description("Counts records and bytes, and says how many of them `filter` would keep.")
    .addOption(new Option("--by <group>", "what to count by").choices(groupings).default("class"))
    .option("--top <n>", "only the n largest groups, and the sum of the others", parseCount)
    .option("--startpos <lsn>", "only records that start at or after this LSN", parsePosition)
    .option("--endpos <lsn>", "only records that start at or before this LSN", parsePosition)
    .option("--start-time <time>", "only records at or after this time, with its zone", parseTime)
    .option("--end-time <time>", "only records at or before this time", parseTime)
    .option("--boundaries", "list one database's schema changes instead")
    .option("--dbname <db>", "the database for --boundaries, by name or OID")
    .option("--keep-toast", "count TOAST as kept (needs --catalog)");
  return withFlags(command, keepFlags("classify"))
    .option("--json", "print JSON instead of a table")
    .addHelpText("after", EXAMPLES)
    .action(run);
}

async function run(paths: string[], flags: Flags): Promise<void> {
  const [startLsn, endLsn] = [flags.startpos || undefined, flags.endpos || undefined];
  if (isBackwards(startLsn, endLsn) || isBackwards(flags.startTime, flags.endTime)) {
    throw usageError("The range ends before it starts", "Swap its limits");
  }
  if (flags.boundaries && flags.top !== undefined) {
    throw usageError("--top goes by size, which a boundary does not have", "Leave one of them out");
  }
  const input = inputOptions(paths, flags);
  const wanted = parseDatabase(flags.dbname);
  const catalog = flags.catalog === undefined
    ? undefined
    : await loadCatalog(flags.catalog, input, {
      database: wanted,
      shapes: false,
      need: { reaching: {} },
    });
  const database = flags.boundaries ? chooseDatabase(catalog, wanted) : undefined;
  const { classify } = await import("../src/commands/classify.ts");
  // The list is printed as it grows, since it has no bound.
  let count = 0;
  const onBoundary = (boundary: Boundary): void => {
    say("");
    if (flags.json) {
      const opening = count++ ? "," : '{"boundaries":[';
      writeOutput(`${opening}\n${printableJson(boundaryJson(boundary))}`);
    } else if (boundary.kind !== "command") {
      // People want the outcome, not each step of a statement.
      writeOutput(boundaryLine(boundary, count++ === 0));
    }
  };
  const report = await classify({
    ...input,
    ...flags,
    startLsn,
    endLsn,
    catalog,
    database,
    onBoundary,
  });
  say("");
  if (database === undefined) {
    return writeOutput(flags.json ? reportJson(report, flags.by) : reportTable(report, flags.by));
  }
  if (!report.isFollowing) throw noSuchDatabase(catalog?.view(0).databases(), database);
  if (flags.json) writeOutput(count ? "\n]}\n" : '{"boundaries":[]}\n');
  else if (count === 0) say("No schema changes");
}

function isBackwards(start: bigint | undefined, end: bigint | undefined): boolean {
  return start !== undefined && end !== undefined && start > end;
}

function reportJson({ range, total, groups, others }: Report, by: Grouping): string {
  const place = range &&
    { major: range.major, start_lsn: formatLsn(range.startLsn), end_lsn: formatLsn(range.endLsn) };
  return `${printableJson({ ...place, by, total, groups, others }, 2)}\n`;
}

function reportTable({ total, groups, others }: Report, by: Grouping): string {
  const row = (name: string, counts: Counts, bar: string): string[] => [
    printable(name),
    formatCount(counts.records),
    formatCount(counts.kept),
    formatBytes(counts.image_bytes),
    formatBytes(counts.bytes),
    formatShare(counts.bytes, total.bytes),
    bar,
  ];
  return formatTable([
    [by, "records", "kept", "images", "bytes", "share", ""],
    ...groups.map((group) => row(group.name, group, shareBar(group.bytes, total.bytes))),
    ...others
      ? [row(`(${plural(others.groups, "other")})`, others, shareBar(others.bytes, total.bytes))]
      : [],
    row("total", total, ""),
  ]);
}

function timeOf({ time }: Boundary): string | undefined {
  return time === undefined ? undefined : formatTime(time);
}

function boundaryJson(boundary: Boundary): unknown {
  return {
    kind: boundary.kind,
    lsn: formatLsn(boundary.lsn),
    time: timeOf(boundary),
    drain_xid: boundary.drainXid,
    members: boundary.members,
    first_touch: formatLsn(boundary.firstTouch),
    capture_all: boundary.captureAll,
    affected: boundary.affected.map(({ oid, name, change, firstTouch, fileCreated }) => ({
      oid,
      name,
      change,
      first_touch: formatLsn(firstTouch),
      file_created: fileCreated === undefined ? undefined : formatLsn(fileCreated),
    })),
  };
}

function boundaryLine(boundary: Boundary, isFirst: boolean): string {
  const line = (lsn: string, time: string, xid: string, kind: string, what: string): string =>
    `${lsn.padEnd(13)} ${time.padEnd(24)} ${xid.padStart(10)}  ${kind.padEnd(7)}  ${what}\n`;
  const changes = boundary.affected.filter(({ change }) => change !== "transient")
    .map(({ oid, name, change }) => [change, name ?? `OID ${oid}`].join(" ").trim());
  if (boundary.captureAll) changes.push("(may affect any relation)");
  const what = printable(changes.join(", ")) || "(no relation)";
  return (isFirst ? line("lsn", "time", "xid", "kind", "relations") : "") +
    line(
      formatLsn(boundary.lsn),
      timeOf(boundary) ?? "",
      String(boundary.drainXid),
      boundary.kind,
      what,
    );
}

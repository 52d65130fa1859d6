// What `walsieve transactions` says after its list: who wrote the WAL, and what to do next.

import {
  formatBytes,
  formatCount,
  formatShare,
  formatTable,
  forShell,
  plural,
  printable,
  printableJson,
} from "../src/base/wording.ts";
import type { TransactionsReport } from "../src/commands/transactions.ts";
import {
  explainBlanks,
  type LostTable,
  restoreCommands,
  type RestoreInputs,
} from "../src/recover/restore_advice.ts";
import { type Commit, recoveryTargetOf, totalOf } from "../src/recover/transactions/commit.ts";
import { isEmptied, lossesBy, type Measure } from "../src/recover/transactions/selection.ts";
import type { Account, Outcome } from "../src/recover/transactions/wal_ledger.ts";
import { formatTime } from "../src/wal/time.ts";
import type { RecoveryFlags } from "./recovery_options.ts";
import { restoreInputs, undoCommand } from "./suggestions.ts";

const WRITERS: Readonly<Record<Outcome, string>> = {
  committed: "commits in",
  committed_later: "later commits",
  aborted: "rolled back",
  open: "still open",
  no_xid: "no xid (vacuum etc.)",
};
/** How many relations the JSON gives for each account. */
const JSON_RELATIONS = 10;

export function listSummary(report: TransactionsReport): string {
  const { counts: { offered, matching, listed }, partialLeftOut, firstTime, lastTime } = report;
  const commits = `${plural(offered, "commit")} in database ${nameOf(report, report.database)}`;
  const share = listed < matching
    ? `the ${formatCount(listed)} largest of `
    : listed < offered
    ? `${formatCount(listed)} of `
    : "";
  const lines = [`Listed ${share}${printable(commits)}`];
  if (firstTime !== undefined) {
    lines.push(
      `  The WAL that was read goes from ${formatTime(firstTime)} to ${formatTime(lastTime!)}`,
    );
  }
  const other = report.accounts.find(({ outcome, database }) =>
    outcome === "committed" && database && database !== report.database
  )?.database;
  const otherName = other && report.databaseNames.get(other);
  if (listed === 0 && otherName) {
    lines.push(
      `  Another database has commits. To list them, pass --dbname ${
        printable(forShell(otherName))
      }`,
    );
  }
  if (partialLeftOut > 0) {
    lines.push(
      `  Left out ${plural(partialLeftOut, "partial commit")} that may match. ` +
        "Earlier WAL and an earlier catalog would tell",
    );
  }
  return lines.join("\n");
}

export function accountsTable(report: TransactionsReport): string {
  const total = totalBytes(report);
  const rows = report.accounts.map((account) => {
    const { outcome, database, bytes, largest } = account;
    const [relation] = largestRelations(account);
    return [
      printable(`${WRITERS[outcome]} ${database ? nameOf(report, database) : ""}`.trim()),
      formatBytes(bytes),
      formatShare(bytes, total),
      largest ? `${largest.xid} (${formatBytes(largest.bytes)})` : "",
      relation ? `${printable(relation.name)} (${formatBytes(relation.bytes)})` : "",
    ];
  });
  return formatTable([
    ["written by", "WAL", "share", "largest xid", "largest relation"],
    ...rows,
    ["total", formatBytes(total), "", "", ""],
  ]);
}

export function accountsJson(report: TransactionsReport): string {
  const writers = report.accounts.map((account) => {
    const { outcome, database, bytes, largest } = account;
    return {
      outcome,
      database: database ? nameOf(report, database) : null,
      wal_bytes: bytes,
      largest: largest ? { xid: largest.xid, wal_bytes: largest.bytes } : null,
      relations: largestRelations(account).map(({ name, bytes }) => ({ name, wal_bytes: bytes })),
    };
  });
  return `${printableJson({ wal_bytes: totalBytes(report), writers })}\n`;
}

/** Names the listed commits that lost the most, and says how to get their rows back. */
export async function advice(
  report: TransactionsReport,
  paths: readonly string[],
  flags: RecoveryFlags & { readonly by?: Measure },
): Promise<string> {
  const { suspects, counts } = report;
  const { mostRows, lastEmptying, last } = suspects;
  const isOne = counts.listed === 1;
  const commit = mostRows ?? (isOne ? last : undefined);
  const parts = lastEmptying
    ? [
      adviceOnEmptying(
        lastEmptying,
        nameOf(report, report.database),
        await restoreInputs(paths, flags),
      ),
    ]
    : [];
  if (commit && commit !== lastEmptying) {
    const subject = isOne ? "Transaction" : `Most ${lossesBy(flags.by).join(" and ")}: transaction`;
    parts.push(adviceOnRows(commit, subject, undoCommand(commit.xid, paths, flags)));
    // The later commit is the likelier mistake, so it goes last, where the reader looks first.
    if (lastEmptying && commit.lsn < lastEmptying.lsn) parts.reverse();
  }
  return parts.map((lines) => lines.join("\n")).join("\n\n");
}

function adviceOnRows(commit: Commit, subject: string, command: string): string[] {
  const { inserts, updates, deletes } = totalOf(commit);
  const verbs = Object.entries({ deleted: deletes, updated: updates, inserted: inserts })
    .flatMap(([verb, rows]) => rows > 0 ? [`${verb} ${plural(rows, "row")}`] : []);
  const lines = [];
  if (verbs.length > 0) {
    const more = commit.isPartial ? ", and maybe more" : "";
    lines.push(`${subject} ${commit.xid} ${verbs.join(", ")}${more}.`);
  }
  if (verbs.length === 0 || commit.isPartial) {
    lines.push(`To recover a base backup to just before transaction ${commit.xid}:`);
  } else {
    lines.push(
      "If that was a mistake, this writes the SQL that takes it back:",
      `  ${printable(command)}`,
      "Or recover a base backup to just before it:",
    );
  }
  return [...lines, ...recoveryTarget(commit)];
}

function adviceOnEmptying(commit: Commit, database: string, inputs: RestoreInputs): string[] {
  const { xid, relations, droppedDatabase } = commit;
  // Tables that were not asked for count too, since CASCADE may have emptied them unnoticed.
  const emptied = relations.filter(isEmptied).sort((a, b) =>
    Number(b.isChosen) - Number(a.isChosen)
  );
  const [first, ...others] = emptied;
  const what = droppedDatabase
    ? `dropped database ${droppedDatabase.name}`
    : `${first.ddl === "dropped" ? "dropped" : "truncated"} ${first.name}`;
  const rest = others.length === 1 ? others[0].name : plural(others.length, "more table");
  const more = others.length > 0 ? `, and also removed all rows of ${printable(rest)}` : "";
  // A materialized view would come back as a table, which is in the way of creating it again.
  const tables = emptied.filter(({ isMaterializedView }) => !isMaterializedView);
  const lost = (tables.length > 0 ? tables : emptied).map((
    { name, restoreAs, ddl },
  ): LostTable => ({
    name: restoreAs ?? name,
    fate: ddl === "dropped" ? "dropped" : "truncated",
  }));
  const blanks = explainBlanks(inputs);
  const lines = [
    `Transaction ${xid} ${printable(what)}${more}.`,
    "The WAL does not have those rows. This gets them from a base backup and the WAL since:",
    ...restoreCommands(xid, lost, droppedDatabase?.name ?? database, inputs).map((command) =>
      `  ${command}`
    ),
    ...blanks ? [blanks] : [],
    "Or recover the whole backup to just before it:",
    ...recoveryTarget(commit),
  ];
  if (!droppedDatabase) return lines;
  return [
    ...lines,
    "The database is marked as invalid by then. On the recovered server, after promoting it, run:",
    `  UPDATE pg_database SET datconnlimit = -1 WHERE oid = ${droppedDatabase.oid};`,
  ];
}

function recoveryTarget(commit: Commit): string[] {
  const [setting, value] = recoveryTargetOf(commit);
  // A recovery that only pauses there keeps the transaction's locks, so its tables could not be read.
  return [
    `  ${setting} = '${value}'`,
    "  recovery_target_inclusive = off",
    "  recovery_target_action = promote",
  ];
}

function nameOf({ databaseNames }: TransactionsReport, oid: number): string {
  return databaseNames.get(oid) ?? `OID ${oid}`;
}

function totalBytes({ accounts }: TransactionsReport): number {
  return accounts.reduce((sum, { bytes }) => sum + bytes, 0);
}

function largestRelations({ relations }: Account): { name: string; bytes: number }[] {
  return Array.from(relations, ([name, bytes]) => ({ name, bytes }))
    .sort((a, b) => b.bytes - a.bytes).slice(0, JSON_RELATIONS);
}

// `walsieve transactions`: one database's commits, and who wrote the rest of the WAL.

import { WalsieveError, type WarningHandler } from "../base/errors.ts";
import { noSuchDatabase } from "../catalog/rows.ts";
import { Choice } from "../decode/choice.ts";
import { ChoiceCheck } from "../decode/choice_check.ts";
import { warnOfEarlyEnd } from "../decode/coverage.ts";
import { selectionOf } from "../decode/table_choice.ts";
import type { TableList } from "../decode/table_list.ts";
import type { Evidence } from "../recover/evidence.ts";
import type { Commit } from "../recover/transactions/commit.ts";
import { CommitStage } from "../recover/transactions/commit_stage.ts";
import { CommitSelection, type SelectionOptions } from "../recover/transactions/selection.ts";
import { type Account, mergeAccounts } from "../recover/transactions/wal_ledger.ts";
import { Pipeline } from "../run/pipeline.ts";
import { FileSource } from "../sources/file_source.ts";
import { RecordRange } from "../wal/record_range.ts";
import { planInput } from "./input.ts";
import { RelationNames } from "./relation_names.ts";

const MAX_NAMED_DATABASES = 5;

export interface TransactionsJob extends Omit<SelectionOptions, "needsChosenTable"> {
  /** The parts of the WAL between its gaps, in order. There is at least one. */
  readonly parts: AsyncIterable<Evidence>;
  readonly onWarning: WarningHandler;
  /** Patterns as for pg_dump. A table stands for its partitions too. */
  readonly tables?: readonly string[];
  /** Takes the commits to list, in their order. */
  readonly onCommit: (commit: Commit) => void;
}

export interface TransactionsReport
  extends Pick<CommitSelection, "counts" | "partialLeftOut" | "suspects"> {
  /** The OID of the database whose commits were listed. */
  readonly database: number;
  /** The names of the databases, by OID. */
  readonly databaseNames: ReadonlyMap<number, string>;
  /** The first and the last time in the WAL that was read, in the range or not. */
  readonly firstTime: bigint | undefined;
  readonly lastTime: bigint | undefined;
  /** Every record of the range is in exactly one. */
  readonly accounts: readonly Account[];
}

export async function transactions(job: TransactionsJob): Promise<TransactionsReport> {
  const choice = new Choice({ tablePatterns: job.tables });
  const tables = choice.named;
  const selection = new CommitSelection({ ...job, needsChosenTable: !!tables }, job.onCommit);
  const databaseNames = new Map<number, string>();
  const accounts: Account[] = [];
  let firstTime, lastTime;
  let followed: number | undefined;
  const check = tables &&
    checkOf(tables, job.onWarning, () => otherDatabases(databaseNames, followed!));
  let last!: Evidence;
  for await (last of job.parts) {
    choice.bind(last.catalog, last.database);
    check?.reportAtStart(last.catalog);
    const read = await readPart(last, tables, selection, job.onWarning);
    for (const [oid, name] of read.databaseNames) databaseNames.set(oid, name);
    accounts.push(...read.accounts);
    firstTime ??= read.firstTime;
    lastTime = read.lastTime ?? lastTime;
    followed = read.followed;
  }
  if (followed === undefined || !databaseNames.has(followed)) {
    throw noSuchDatabase(last.catalog.view(0).databases(), last.database);
  }
  selection.finish();
  check?.reportUnknown(last.catalog, followed);
  const { counts, partialLeftOut, suspects } = selection;
  const summary = { counts, partialLeftOut, suspects, firstTime, lastTime };
  return { database: followed, databaseNames, ...summary, accounts: mergeAccounts(accounts) };
}

interface PartReport
  extends Pick<TransactionsReport, "firstTime" | "lastTime" | "accounts" | "databaseNames"> {
  readonly followed: number | undefined;
}

async function readPart(
  { input, catalog, database, range: limits }: Evidence,
  tables: TableList | undefined,
  selection: CommitSelection,
  onWarning: WarningHandler,
): Promise<PartReport> {
  const range = new RecordRange(limits);
  const names = new RelationNames();
  const source = new FileSource(await planInput({ ...input, ...limits }, catalog), {
    ...input,
    // The transaction of a record that starts before the WAL is marked as partial.
    onWarning: (warning) => warning.code !== "WAL_LEADING_FRAGMENT" && onWarning(warning),
  });
  const log = { info() {}, warn: onWarning };
  const run = new Pipeline({ source, mirrors: [catalog], endLsn: limits.endLsn, log });
  const stage = new CommitStage(run, {
    database,
    range,
    window: source.reader,
    tables,
    names: {
      note: names.note.bind(names, () => run.classifier.mirrors),
      at: (index) => names.at(index),
    },
    onCommit: (commit) => selection.offer(commit),
  });
  await run.run(() => run.add(stage));
  warnOfEarlyEnd(source.reader.end?.lsn ?? run.readLsn, limits.endLsn, onWarning);
  for (const warning of range.timesNotReached()) onWarning(warning);
  const { firstTime, lastTime } = range;
  const accounts = stage.finish();
  const { databaseNames } = stage;
  return { followed: run.classifier.followed, firstTime, lastTime, accounts, databaseNames };
}

/** A mistyped name is an error, since an empty list would say that nothing has touched the table. */
function checkOf(
  tables: TableList,
  onWarning: WarningHandler,
  advice: () => string,
): ChoiceCheck {
  return new ChoiceCheck(selectionOf({ named: tables, wantsRewrites: false }), (warning) => {
    if (warning.code !== "TABLE_UNKNOWN") return onWarning(warning);
    throw new WalsieveError(
      "TABLE_UNKNOWN",
      warning.message,
      `${tables.unmatched[0].spelling}. ${advice()}`,
    );
  });
}

function otherDatabases(names: ReadonlyMap<number, string>, followed: number): string {
  const others = [...names].filter(([oid, name]) =>
    oid !== followed && !/^template[01]$/.test(name)
  )
    .map(([, name]) => name).slice(0, MAX_NAMED_DATABASES);
  const choices = others.length > 0 ? ` with another, such as ${others.join(", ")}` : "";
  return `If it is not in database ${names.get(followed)}, pass --dbname${choices}`;
}

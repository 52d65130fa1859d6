// `walsieve undo`: WAL in, and out the SQL that takes some of its transactions back, or their lost rows.

import { type Log, WalsieveError } from "../base/errors.ts";
import { LogStore } from "../decode/change_log.ts";
import type { Output } from "../destinations/plugin.ts";
import type { Evidence } from "../recover/evidence.ts";
import { Collector } from "../recover/undo/collector.ts";
import { CommitChoice } from "../recover/undo/commit_choice.ts";
import { type Write, writeCsv, writeJson } from "../recover/undo/lost_rows.ts";
import { PagedArray } from "../fs/paged_array.ts";
import { makePlan, type Plan, type PlanOptions } from "../recover/undo/plan.ts";
import { beforeNamedFiles } from "../recover/undo/range_cover.ts";
import { RowPlaces } from "../recover/undo/row_places.ts";
import { SchemaHistory } from "../recover/undo/schema_history.ts";
import { writeScript } from "../recover/undo/script.ts";
import { type Format, summarize } from "../recover/undo/summary.ts";
import type { Run } from "../run/stage.ts";
import { maxLsn } from "../wal/lsn.ts";
import { changes } from "./changes.ts";

/** The usual remedies for these faults name options that `undo` does not have. */
const REMEDIES: Readonly<Record<string, string>> = {
  VALUE_NO_CODEC: "Choose the other tables with --table. For this one, --format csv " +
    "--unknown-as-hex gives such values' stored bytes",
  VALUE_ENCODING: "Pass --format sql, which keeps the database's encoding",
};

/** What these warn of is an error here, if it bears on the chosen commits. */
const OWN_CHECKS: readonly string[] = ["CATALOG_TOO_NEW", "WAL_STARTS_LATE", "WAL_ENDS_EARLY"];

export interface UndoJob extends Evidence, Omit<PlanOptions, "isForScript"> {
  /** With none, every commit in the range is undone. */
  readonly xids: readonly number[];
  readonly format: Format;
  /** The budget of the decoder. Each later step gets half as much. */
  readonly memoryBytes: number;
  readonly spillDir?: string;
  readonly log: Log;
  readonly write: Write;
}

export interface UndoResult {
  readonly summary: readonly string[];
  /** Whether there is any row to undo. */
  readonly hasRows: boolean;
  readonly databaseName: string;
}

/** Nothing is written until the WAL has been read to its end, and every row has been decoded. */
export async function undo(job: UndoJob): Promise<UndoResult> {
  const { catalog, input, range, format, memoryBytes, spillDir, log, write } = job;
  const catalogLsn = catalog.lsn;
  const room = { memoryBytes: memoryBytes / 2, spillDir };
  const newStore = (): LogStore => new LogStore(room);
  const newArray = (): PagedArray => new PagedArray(room);
  const history = new SchemaHistory();
  const choice = new CommitChoice(job.xids, range, history);
  const collector = new Collector(newStore(), history);
  const placesArray = newArray();
  const places = new RowPlaces(placesArray, catalogLsn, () => !choice.isComplete);
  let run!: Run;
  const output: Output = {
    // Tables are chosen at the end, when their present names are known too.
    selection: {
      tableLists: [],
      selects: () => true,
      wantsRewrites: false,
      wantsDefinitions: true,
    },
    open(opened, { attach }) {
      run = opened;
      run.add(places);
      run.add(choice);
      return attach(collector);
    },
  };
  let plan: Plan | undefined;
  try {
    const { windowStart = 0n } = await changes({
      input,
      catalog,
      // The run must not stop at the range's end, or it would miss later DDL.
      commits: {
        ...range,
        endLsn: undefined,
        database: job.database,
        chooses: ({ xid, commitLsn: lsn, time }) => choice.chooses({ xid, lsn, time }),
      },
      output,
      decoding: { oldRows: true, memoryBytes, spillDir },
      log: { ...log, warn: (each) => !OWN_CHECKS.includes(each.code) && log.warn(each) },
    });
    const first = choice.firstCommit;
    if (first && first.lsn < windowStart) throw beforeNamedFiles(first.xid, first.lsn);
    if (job.xids.length === 0) {
      choice.cover.requireStart(maxLsn(catalogLsn, windowStart));
      if (!job.isUpToNow) choice.cover.requireEnd(run.readLsn);
    }
    const mirror = await job.today?.() ?? catalog;
    const databases = mirror.view(0).databases();
    const database = databases.find(({ oid }) => oid === run.classifier.followed);
    if (!database) throw databaseDropped(job.database);
    choice.requireAll(catalogLsn, database, databases);
    plan = makePlan(
      {
        mirror,
        database: database.oid,
        databaseName: database.name,
        collector,
        history,
        places,
        newStore,
        newArray,
      },
      { ...job, isForScript: format === "sql" },
    );
    const summary = summarize(plan, collector, database.name, format);
    if (format === "csv") writeCsv(plan, write);
    else if (format === "json") writeJson(plan, write);
    else {
      writeScript(plan, {
        cluster: mirror.cluster,
        database,
        commitXid: collector.lastCommit?.xid ?? 0,
        lastXid: choice.lastXid ?? 0,
        skipsConflicts: job.skipsConflicts ?? false,
        summary,
      }, write);
    }
    return { summary, hasRows: plan.tables.length > 0, databaseName: database.name };
  } catch (error) {
    throw withOwnRemedy(error);
  } finally {
    collector.discard();
    placesArray.close();
    for (const { rows } of plan?.tables ?? []) rows.close();
  }
}

function databaseDropped(database: number | string): WalsieveError {
  return new WalsieveError(
    "UNDO_NOT_IN_WAL",
    `Database ${database} has been dropped, and the WAL does not hold its data`,
    "`walsieve restore` gets its tables from a base backup, and `walsieve transactions` gives the xid",
  );
}

function withOwnRemedy(error: unknown): unknown {
  if (!(error instanceof WalsieveError)) return error;
  // Half of a transaction cannot be undone, so there is no --skip-incomplete.
  const remedy = REMEDIES[error.code] ?? error.remedy.replace(/, or pass --skip-incomplete.*/, "");
  return new WalsieveError(error.code, error.message, remedy, error.position, { cause: error });
}

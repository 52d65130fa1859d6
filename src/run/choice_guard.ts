// Checks a run's choice of tables before any WAL is taken, while the mirror is at the restart point.

import { usageError, type WalsieveError } from "../base/errors.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { FIRST_USER_OID } from "../catalog/system_catalogs.ts";
import { loggedTables } from "../catalog/tables.ts";
import { ChoiceCheck } from "../decode/choice_check.ts";
import { requireExcludable } from "../decode/column_check.ts";
import { labelOf } from "../decode/row_text.ts";
import type { TableChoice } from "../decode/table_choice.ts";
import { catalogAhead } from "../load/catalog_ahead.ts";
import { connect } from "../pg/connection.ts";
import { identifySystem } from "../pg/replication.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { Progress } from "./cursor.ts";
import { SAVED_CHANGES, SAVED_LOAD } from "./saved_changes.ts";
import { Halted, type Run, serverOf } from "./stage.ts";

const MAX_NAMED = 3;

/** What is chosen in one database, with that database's view of the run. */
interface ChoiceInRun {
  readonly run: Run;
  readonly selection: TableChoice;
}

/**
 * Makes the run's mirror exclude the chosen columns, and refuses a new pattern for them that does not fit.
 * A new pattern has today's names, so the columns that it matches today are left out of older WAL too.
 */
export async function excludeColumns(databases: readonly ChoiceInRun[]): Promise<void> {
  const bound = databases.flatMap(({ run, selection }) => {
    const { mirror, progress } = run;
    const fresh = selection.choice?.bind(mirror, mirror.database!, progress.database);
    return fresh ? [{ run, selection, fresh }] : [];
  });
  if (bound.length === 0) return;
  // A pattern need only match in one database, so none is checked until all are bound.
  const hasFresh = bound.some(({ fresh }) => fresh.length > 0);
  const present = hasFresh ? await presentCatalog(bound[0].run) : bound[0].run.mirror;
  for (const { run: { mirror, progress, log }, selection, fresh } of bound) {
    const database = mirror.database!;
    mirror.excludedColumns.get(database)?.adopt(present.excludedColumns.get(database)!, fresh);
    const accepted = SAVED_CHANGES.in(progress)?.accepted ?? [];
    const unchecked = selection.choice!.columns.filter((pattern) => !accepted.includes(pattern));
    requireExcludable(present, selection, log.warn, unchecked);
  }
}

/** Refuses a list of tables that has a new name which cannot give rows. */
export async function requireChosenRows(run: Run, choice: TableChoice): Promise<void> {
  const changes = SAVED_CHANGES.in(run.progress);
  // A cursor of the first release does not list the entries, and they are taken as they are.
  const accepted = changes ? changes.accepted ?? choice.named?.entries : [];
  const check = new ChoiceCheck(choice, run.log.warn, accepted);
  // The table may have been made since the restart point.
  check.reportAll(check.wouldRefuse(run.mirror) ? await presentCatalog(run) : run.mirror);
}

/**
 * Refuses a run that chooses every table, if the cursor shows that the earlier runs did not. It is for
 * a state that has not saved its options, such as one of version 0.1.0.
 */
export async function requireAllWereChosen(run: Run, choice: TableChoice): Promise<void> {
  const changes = SAVED_CHANGES.in(run.progress);
  const load = SAVED_LOAD.in(run.progress);
  if (changes?.accepted?.length) throw choiceUnknown(`chose only ${listed(changes.accepted)}`);
  // The ledger is as of the cursor, and tables may have come and gone since the restart point.
  const catalog = load ? await catalogAt(run, run.progress.doneLsn) : run.mirror;
  const wasLeftOut = leftOutBy(run.progress);
  const names = [...loggedTables(catalog, catalog.database!)]
    // Version 0.1.0 took a table with a lower OID for a catalog, whatever was chosen.
    .filter(({ oid }) => oid >= FIRST_USER_OID && wasLeftOut(oid))
    .filter((table) => !table.isUnlogged && choice.selects(table))
    .map((table) => labelOf(table));
  if (names.length > 0) throw choiceUnknown(`left out ${listed(names)}`);
}

/** Makes a test of whether the cursor shows that a table was left out. */
function leftOutBy(progress: Progress): (oid: number) => boolean {
  const load = SAVED_LOAD.in(progress);
  if (!load || (load.isDue && !load.loaded)) {
    // Until a load has ended, it records only the tables whose changes an open transaction had passed over.
    const skipped = new Set(progress.points[0].open?.flatMap(([, oids]) => oids));
    return (oid) => skipped.has(oid);
  }
  const chosen = new Set([
    ...load.whole.map(([oid]) => oid),
    ...load.joined ?? [],
    ...load.cuts.flatMap(({ tables }) => tables),
  ]);
  return (oid) => !chosen.has(oid);
}

function listed(names: readonly string[]): string {
  const more = names.length > MAX_NAMED ? ` and ${names.length - MAX_NAMED} more` : "";
  return names.slice(0, MAX_NAMED).join(", ") + more;
}

function choiceUnknown(evidence: string): WalsieveError {
  return usageError(
    `This run would output every table, but the earlier ones ${evidence}, and the state has not ` +
      "saved their options",
    "Give the choice once more, with --table, -o tables= or wal2json's lists. " +
      "To choose every table, pass --unset tables",
  );
}

export async function presentCatalog(run: Run): Promise<Mirror> {
  const { server } = run.source;
  if (!server) return run.mirror;
  const options = { replication: "physical", onWarning: run.log.warn } as const;
  const connection = await connect(server.conninfo, options);
  const { lsn } = await identifySystem(connection).finally(() => connection.close());
  return await catalogAt(run, lsn);
}

async function catalogAt(run: Run, lsn: Lsn): Promise<Mirror> {
  const { mirror, halted, log } = run;
  if (lsn <= mirror.lsn) return mirror;
  const { conninfo, archive } = serverOf(run);
  const ahead = await catalogAhead(mirror, mirror.lsn, lsn, {
    conninfo,
    archive,
    onWarning: log.warn,
  }, halted);
  if (!ahead) throw new Halted();
  return ahead.mirror;
}

// Guards a state that has no file of options, such as one of version 0.1.0. Its earlier runs may have chosen
// some tables only, and a run that forgets to repeat that choice must not output the others.

import type { Mirror } from "../catalog/mirror.ts";
import { FIRST_USER_OID } from "../catalog/system_catalogs.ts";
import { loggedTables } from "../catalog/tables.ts";
import { labelOf } from "../decode/row_text.ts";
import { WalsieveError } from "../base/errors.ts";
import { scout } from "../load/scout.ts";
import type { TableChoice } from "../decode/table_choice.ts";
import type { Progress } from "./cursor.ts";
import { SAVED_CHANGES, SAVED_LOAD } from "./saved_changes.ts";
import { Halted, type Run, serverOf } from "./stage.ts";

const MAX_NAMED = 3;

/**
 * Refuses a run that chooses every table, if the cursor shows that the earlier runs did not.
 * The mirror must be at the run's restart point.
 */
export async function requireAllWereChosen(run: Run, choice: TableChoice): Promise<void> {
  const changes = SAVED_CHANGES.in(run.progress);
  const load = SAVED_LOAD.in(run.progress);
  if (changes?.accepted?.length) throw choiceUnknown(`chose only ${listed(changes.accepted)}`);
  const catalog = load ? await catalogAtCursor(run) : run.mirror;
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
  if (!load) {
    // Without a ledger, it records only the tables whose changes an open transaction had passed over.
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

/** The ledger is as of the cursor, and tables may have been made or dropped since the restart point. */
async function catalogAtCursor(run: Run): Promise<Mirror> {
  const { mirror, progress, halted, log } = run;
  if (progress.doneLsn <= mirror.lsn) return mirror;
  const source = { ...serverOf(run), onWarning: log.warn };
  const ahead = await scout(mirror, mirror.lsn, progress.doneLsn, source, halted);
  if (!ahead) throw new Halted();
  return ahead.mirror;
}

function listed(names: readonly string[]): string {
  const more = names.length > MAX_NAMED ? ` and ${names.length - MAX_NAMED} more` : "";
  return names.slice(0, MAX_NAMED).join(", ") + more;
}

function choiceUnknown(evidence: string): WalsieveError {
  return new WalsieveError(
    "USAGE",
    `This run would output every table, but the earlier ones ${evidence}, and the state has not ` +
      "saved their options",
    "Give the choice once more, with -o tables= or wal2json's -o add-tables= and -o filter-tables=. " +
      "To choose every table, pass --unset tables",
  );
}

// Works out, at the end of the WAL, what must be done to each table, and what cannot be.

import { WalsieveError } from "../../base/errors.ts";
import type { Mirror } from "../../catalog/mirror.ts";
import type { TableShape } from "../../catalog/shape.ts";
import { ShapeBuilder } from "../../catalog/shape_builder.ts";
import { isWorkingTable } from "../../catalog/working_tables.ts";
import { labelOf } from "../../decode/row_text.ts";
import { nameForMessage } from "../../values/encoding.ts";
import { explainBlanks, restoreCommands, type RestoreInputs } from "../restore_advice.ts";
import type { Loss, SchemaHistory } from "./schema_history.ts";
import type { TableFilter } from "./table_filter.ts";
import { type TableRows, tableRows, type Workspace } from "./table_rows.ts";
import { convertedColumns, makeTarget, rootOf, type Source } from "./target.ts";

export interface PlanOptions {
  /** Without this, the plan is only a list of the rows that were lost. */
  readonly isForScript: boolean;
  readonly tables?: TableFilter;
  /** Leave out rows that cannot go back, instead of stopping. */
  readonly skipsConflicts?: boolean;
  /** Undo the rows of a transaction that has also destroyed data with DDL, instead of stopping. */
  readonly isRowsOnly?: boolean;
  readonly convertsTypes?: boolean;
  readonly unknownAsHex?: boolean;
  /** For the `restore` command that is suggested for data which the WAL does not hold. */
  readonly restoreInputs?: RestoreInputs;
}

export interface Findings extends Workspace {
  /** As of the end of the WAL. */
  readonly mirror: Mirror;
  readonly database: number;
  readonly databaseName: string;
  readonly history: SchemaHistory;
}

export interface Plan {
  readonly tables: readonly TableRows[];
  /** What the user should know beside them, each as a sentence. */
  readonly notes: readonly string[];
}

/** A message lists no more things than this. */
const MAX_LISTED = 5;

export function makePlan(findings: Findings, options: PlanOptions): Plan {
  const { mirror, database, collector, history } = findings;
  const { tables: filter, isForScript } = options;
  filter?.bind(mirror, database);
  const notes = new Set<string>();
  const view = mirror.view(database);
  const builder = new ShapeBuilder(view);
  const todayOf = ({ oid }: TableShape): TableShape | undefined => {
    const relation = view.relation(oid);
    return relation && builder.table(relation);
  };
  const isChosen = (then: TableShape, today = todayOf(then)): boolean =>
    filter ? filter.hasAny([then, today ?? then]) : !isWorkingTable(then);

  const all = collector.uses.map((use): Source => ({ use, today: todayOf(use.shape) }));
  const chosen = all.filter(({ use, today }) => isChosen(use.shape, today));
  const losses = history.losses.filter(({ table }) => isChosen(table));
  filter?.requireMatches(mirror, database);
  const others = all.filter(({ use, today }) => !isChosen(use.shape, today)).map(rootOf).map(
    labelOf,
  );
  if (filter && others.length > 0) notes.add(`Their changes to ${listOf(others)} are left out`);

  if (losses.length > 0) {
    const advice = wayBack(losses, findings.databaseName, options.restoreInputs ?? {});
    const error = dataLost(losses, advice);
    const hasRows = chosen.some(({ use }) => use.hasOldRows);
    if (isForScript ? !options.isRowsOnly : !hasRows) throw error;
    notes.add(`${error.message}. ${advice}`);
  } else if (history.hasChosenDdl && isForScript) {
    notes.add("Only rows are taken back. What was created, altered or dropped stays as it is");
  }

  const sources = chosen.filter((source) =>
    isForScript ? canGoBack(source, history, options, notes) : source.use.shape.kind !== "m"
  );
  const groups = Map.groupBy(sources, (source) => rootOf(source).oid);
  const major = mirror.cluster.major;
  const targets = [...groups.values()].map((group) =>
    makeTarget(group, { ...options, major, history })
  );
  return { tables: tableRows(targets, findings), notes: [...notes] };
}

/** Whether a script can take a source's changes back. Throws if it cannot, and the user must decide. */
function canGoBack(
  source: Source,
  history: SchemaHistory,
  { skipsConflicts, convertsTypes, isRowsOnly }: PlanOptions,
  notes: Set<string>,
): boolean {
  const { use: { shape, hasOldRows }, today } = source;
  const label = labelOf(today ?? shape);
  const namesOf = (columns: TableShape["columns"]): string =>
    listOf(columns.map(({ name }) => nameForMessage(name, shape.encoding)));
  const refuse = (message: string, remedy: string, isAccepted = skipsConflicts): false => {
    if (!isAccepted) throw new WalsieveError("UNDO_TABLE_CHANGED", message, remedy);
    notes.add(`${message}, so its rows are left out`);
    return false;
  };
  const otherwise = "Pass --format csv for its lost rows, or --skip-conflicts to leave it out";
  if (shape.kind === "m") {
    if (today) notes.add(`Materialized view ${label} is left out. Refresh it afterwards`);
    return false;
  }
  if (!today) {
    if (!hasOldRows || history.isCreated(shape.oid)) return false;
    const isOwnDoing = isRowsOnly && history.losses.some(({ table }) => table.oid === shape.oid);
    return refuse(`Table ${label} has been dropped`, otherwise, skipsConflicts || isOwnDoing);
  }
  const converted = convertedColumns(source, history);
  if (converted.length > 0 && !convertsTypes) {
    return refuse(
      `The type of ${namesOf(converted)} in table ${label} has changed since`,
      "If ALTER TABLE had no USING clause, or one that is a plain cast, pass --convert-types to " +
        `read the old values as the new type. ${otherwise}`,
    );
  }
  const dropped = shape.columns.filter(({ type }, index) => type && !today.columns[index]?.type);
  if (dropped.length > 0 && hasOldRows) {
    notes.add(`Table ${label} no longer has ${namesOf(dropped)}. --format csv gives those values`);
  }
  return true;
}

function dataLost(losses: readonly Loss[], advice: string): WalsieveError {
  const deeds = Array.from(
    Map.groupBy(losses, ({ xid }) => xid),
    ([xid, own]) => `transaction ${xid} ${listOf(own.map(({ deed }) => deed))}`,
  );
  return new WalsieveError(
    "UNDO_NOT_IN_WAL",
    `The WAL does not hold the data that was lost when ${listOf(deeds)}`,
    `To undo only the inserts, updates and deletes, pass --rows-only. ${advice}`,
  );
}

function wayBack(losses: readonly Loss[], database: string, inputs: RestoreInputs): string {
  const [{ xid }] = losses;
  const commands = restoreCommands(
    xid,
    losses.filter((each) => each.xid === xid),
    database,
    inputs,
  );
  const blanks = explainBlanks(inputs);
  return "`restore` gets the lost data from a base backup and the WAL since. " +
    `${blanks ? `${blanks} ` : ""}Run: ${commands.join(", and ")}`;
}

export function listOf(items: readonly string[]): string {
  const all = [...new Set(items)];
  const shown = all.length > MAX_LISTED
    ? [...all.slice(0, MAX_LISTED), `${all.length - MAX_LISTED} more`]
    : all;
  return shown.length < 2 ? shown.join("") : `${shown.slice(0, -1).join(", ")} and ${shown.at(-1)}`;
}

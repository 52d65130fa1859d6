// `walsieve check`: every problem that a stream would meet, and what would become of each table. It
// asks the code that a stream asks, and changes nothing. See docs/reference/check.md.

import type { Mirror } from "../catalog/mirror.ts";
import type { TableShape } from "../catalog/shape.ts";
import { loggedTables } from "../catalog/tables.ts";
import { addDefaultsToShapes, defaultOf } from "../defaults/column_defaults.ts";
import { hasValues } from "../schema/columns.ts";
import { ChoiceCheck } from "../decode/choice_check.ts";
import { requireExcludable } from "../decode/column_check.ts";
import { labelOf, RowText } from "../decode/row_text.ts";
import type { Selection } from "../decode/table_choice.ts";
import type { Progress } from "../run/cursor.ts";
import { mirrorFor } from "../run/database_run.ts";
import type { Findings, Problem, TableMapping } from "../run/inspection.ts";
import { SAVED_CHANGES } from "../run/saved_changes.ts";
import { progressOf } from "../run/saved_databases.ts";
import { cursorIn } from "../run/state_folder.ts";
import { queryCatalogs } from "../seed/query_catalogs.ts";
import { type CheckOptions, inspectSource } from "./check_source.ts";
import type { StreamJob, StreamWiring } from "./stream.ts";

/** The names are those of `--json`. */
export interface Report {
  /** Whether no problem is an error. */
  readonly ok: boolean;
  readonly problems: readonly Problem[];
  readonly databases: readonly DatabaseReport[];
}

export interface DatabaseReport {
  readonly database: string;
  readonly tables: readonly TableMapping[];
  readonly not_chosen: readonly string[];
}

/** One database of the stream. */
interface Subject {
  readonly mirror: Mirror;
  readonly progress: Progress | undefined;
  readonly wiring: StreamWiring;
}

export async function check(
  job: StreamJob,
  wiring: StreamWiring,
  options: CheckOptions,
): Promise<Report> {
  const { findings } = options;
  const { mirror, progress } = await inspectSource(
    job,
    wiring.toastStore?.serverChecks() ?? [],
    options,
  );
  const databases: DatabaseReport[] = [];
  if (mirror) {
    const subjects = await findings.attempt(() => subjectsOf(mirror, progress, wiring, options));
    for (const subject of subjects ?? []) databases.push(await inspectDatabase(subject, options));
  } else {
    const { conninfo } = options;
    await wiring.output.inspect?.({
      mirror,
      tables: [],
      progress,
      conninfo,
      initialLoad: false,
      findings,
    });
  }
  const { problems } = findings;
  return { ok: problems.every(({ severity }) => severity !== "error"), problems, databases };
}

async function subjectsOf(
  mirror: Mirror,
  progress: Progress | undefined,
  wiring: StreamWiring,
  { conninfo, findings }: CheckOptions,
): Promise<Subject[]> {
  if (!wiring.several) return [{ mirror, progress, wiring }];
  const names = new Map(mirror.view(0).databases().map(({ oid, name }) => [oid, name]));
  const databases = wiring.several.followed(progress, mirror, findings.log)
    .filter(({ oid }) => names.has(oid));
  const mirrors = [];
  for (const { oid } of databases) {
    // A mirror that was queried has the tables of one database.
    const isHeld = mirror.scope === "all" || mirror.scope === oid;
    const own = isHeld ? mirrorFor(mirror, oid) : await queryCatalogs(conninfo!, names.get(oid));
    for (const entry of mirror.excludedColumns) own.excludedColumns.set(...entry);
    mirrors.push(own);
  }
  const outlets = await wiring.several.bind(databases, mirrors, wiring);
  return mirrors.map((mirror, index) => ({
    mirror,
    progress: progress && progressOf(progress, databases[index]),
    wiring: { ...wiring, ...outlets[index] },
  }));
}

async function inspectDatabase(subject: Subject, options: CheckOptions): Promise<DatabaseReport> {
  const { mirror, progress, wiring: { output, decoding } } = subject;
  const { conninfo } = options;
  const { selection } = output;
  const { name } = mirror.view(0).databases().find(({ oid }) => oid === mirror.database)!;
  const findings = subject.wiring.several ? options.findings.inDatabase(name) : options.findings;
  await inspectChoice(selection, subject, findings);
  if (selection.wantsDefaults) await findings.attempt(() => addDefaultsToShapes(mirror));
  const all = [...loggedTables(mirror, mirror.database!)].sort((a, b) =>
    labelOf(a) < labelOf(b) ? -1 : 1
  );
  const tables = all.filter((table) => selection.selects(table));
  await inspectCodecs(tables, subject, findings);
  const { initialLoad, unknownAsHex } = decoding;
  const { stateDir, slot } = options;
  const stream = stateDir === undefined
    ? undefined
    : { slot: cursorIn(stateDir)?.slot ?? (slot || undefined) };
  const mappings = await output.inspect?.({
    mirror,
    tables,
    progress,
    stream,
    conninfo,
    initialLoad,
    unknownAsHex,
    findings,
  });
  const chosen = new Set(tables);
  const others = all.filter((table) => !chosen.has(table)).map((table) => labelOf(table));
  return { database: name, tables: mappings ?? [], not_chosen: others };
}

/** An entry that an earlier run has accepted is only warned of, as in a stream. */
async function inspectChoice(
  selection: Selection,
  { mirror, progress }: Subject,
  findings: Findings,
): Promise<void> {
  const { choice } = selection;
  await findings.attempt(() => choice?.bind(mirror, mirror.database!, progress?.database));
  const saved = progress && SAVED_CHANGES.in(progress);
  const accepted = saved ? saved.accepted ?? selection.named?.entries ?? [] : [];
  const { errors, warnings } = new ChoiceCheck(selection, undefined, accepted).listAll(mirror);
  for (const error of errors) findings.fail(error);
  for (const warning of warnings) findings.warn(warning);
  for (const pattern of choice?.columns.filter((each) => !accepted.includes(each)) ?? []) {
    await findings.attempt(() =>
      requireExcludable(mirror, selection, findings.log.warn, [pattern])
    );
  }
}

/** Asks about each column alone, since only the first fault is thrown. A root stands for its partitions. */
async function inspectCodecs(
  tables: readonly TableShape[],
  { mirror, progress, wiring: { decoding, toastStore } }: Subject,
  findings: Findings,
): Promise<void> {
  const options = toastStore?.printsAnyType?.(progress)
    ? { ...decoding, unknownAsHex: true }
    : decoding;
  const roots = new Map(tables.map((table) => {
    const root = table.ancestors.at(-1) ?? table;
    return [root.oid, { ...table, ...root }];
  }));
  for (const table of roots.values()) {
    for (const column of table.columns) {
      await findings.attempt(() =>
        new RowText({ ...table, columns: [column] }, mirror.cluster.major, options)
      );
      if (hasValues(column)) await findings.attempt(() => defaultOf(column, table));
    }
  }
}

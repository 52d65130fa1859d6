// `walsieve check` for ClickHouse: opens the journal and plans every table as a run would, and runs
// none of the statements.

import { WalsieveError, type Warning } from "../../base/errors.ts";
import type { Mirror } from "../../catalog/mirror.ts";
import type { TableShape } from "../../catalog/shape.ts";
import { Texts } from "../../decode/change_batch.ts";
import type { TextOptions } from "../../decode/row_text.ts";
import { loadObstacles } from "../../load/load_rights.ts";
import { hexObstacles } from "../../load/text_rows.ts";
import type { Inspection, TableMapping } from "../../run/inspection.ts";
import type { Choices } from "./choices.ts";
import { ClickHouseClient, type ClientOptions } from "./client.ts";
import { Database } from "./database.ts";
import { Journal } from "./journal.ts";
import { keyOfSource } from "./journal_entries.ts";
import { Layouts } from "./layout.ts";
import { loadsAtFirst } from "./load/loading.ts";
import { LoadPlanner } from "./load_planner.ts";
import { mappingOf } from "./mapping.ts";
import type { PlanContext } from "./name_plan.ts";
import { describeOffline, ownerOf } from "./offline.ts";
import { TableFault } from "./plan.ts";
import { checkAdditions } from "./plan_checks.ts";
import { inspectRights } from "./rights.ts";
import { requireFittingRules, ruleWarnings } from "./rules/checks.ts";
import { SAVED_TABLES } from "./saved.ts";
import { SourceTables } from "./source_tables.ts";
import { Statements } from "./statements.ts";
import { labelOf, rootOf, type Target } from "./target.ts";

export interface InspectOptions extends TextOptions {
  readonly login: Pick<ClientOptions, "address" | "password">;
  readonly choices: Choices;
  readonly cluster?: string;
  readonly dropsTables: boolean;
  readonly loadSource?: string;
}

type Targets = ReadonlyMap<string, Target>;

/** Passes over every write. Its queries have no id, which would hold up those of a running stream. */
class ReadOnlyDatabase extends Database {
  constructor(readonly reader: ClickHouseClient, sql: Statements) {
    super(reader, sql, () => {});
  }

  override query(sql: string): Promise<string[][]> {
    return this.reader.rows(sql);
  }

  override async insert(): Promise<void> {}
  override async command(): Promise<void> {}
  override async run(): Promise<void> {}
}

export async function inspectTables(
  inspection: Inspection,
  options: InspectOptions,
): Promise<TableMapping[]> {
  const { mirror, findings } = inspection;
  const sql = new Statements(options.login.address.database, options.cluster);
  // A client that has been told to stop makes one attempt at each request.
  const client = new ClickHouseClient({ ...options.login, signal: AbortSignal.abort() });
  try {
    const isReached = await findings.attempt(() => client.reach().then(() => true)) ?? false;
    if (isReached) {
      await findings.attempt(() => client.requireVersion());
      await findings.attempt(() => inspectRights(client, sql, findings));
    }
    if (!mirror) return [];
    const database = new ReadOnlyDatabase(client, sql);
    return await new Rehearsal(database, mirror, inspection, options).run(isReached);
  } finally {
    client.close();
  }
}

/** The start of a run, up to where its tables are whole. */
class Rehearsal {
  readonly #context: PlanContext;
  /** By root OID. */
  readonly #groups: ReadonlyMap<number, TableShape[]>;
  readonly #isFirstRun: boolean;

  constructor(
    readonly database: Database,
    readonly mirror: Mirror,
    readonly inspection: Inspection,
    readonly options: InspectOptions,
  ) {
    const { tables: shapes, progress, conninfo, initialLoad } = inspection;
    const { choices, dropsTables } = options;
    const tables = new SourceTables(choices, () => false);
    for (const shape of shapes) tables.add(shape);
    const layouts = new Layouts(choices, new Texts(mirror.cluster.major, options));
    const isInitial = loadsAtFirst(progress, initialLoad);
    const loads = conninfo === undefined
      ? undefined
      : { isInitial, needsSeed: () => false, isAside: () => false };
    this.#context = { sql: database.sql, layouts, tables, dropsTables, loads };
    this.#groups = Map.groupBy(shapes, (shape) => rootOf(shape).oid);
    this.#isFirstRun = !SAVED_TABLES.in(progress);
  }

  /** Where ClickHouse cannot tell what it has, the tables are planned for an empty database. */
  async run(isReached: boolean): Promise<TableMapping[]> {
    const { database, mirror, inspection: { findings } } = this;
    // Names come first, since a running stream notes a table in the journal before it makes it.
    const names = isReached ? await findings.attempt(() => database.tableNames()) : undefined;
    const journal = names && await findings.attempt(() => this.#openJournal());
    const targets: Targets = journal?.targets ?? new Map();
    await this.#inspectLoads();
    await this.#inspectChoices(targets);
    // Only the journal knows which rules are old, and which renamed columns those follow.
    if (journal || this.#isFirstRun) {
      await this.#inspectRules(journal?.isForeign ? [] : [...targets.values()], isReached);
    }
    const planner = await this.#plan(targets, journal);
    const ours = new Set(Array.from(targets.values(), ({ name }) => name));
    return [...this.#groups.values()].flatMap((group) => {
      const target = planner.holderOf(group[0].oid);
      if (!target) return [];
      const isTaken = journal && names.has(target.name) && !ours.has(target.name);
      // A part that does not fit a new rule is an error already.
      const isOldRule = targets.get(keyOfSource(target.oid))?.rule?.text === target.rule?.text;
      for (const warning of isOldRule ? ruleWarnings(target) : []) findings.warn(warning);
      if (isTaken) findings.fail(nameTaken(group[0], target));
      return mappingOf(group, target, database.sql, mirror.cluster.major);
    });
  }

  async #openJournal(): Promise<Journal> {
    const journal = new Journal(this.database, ownerOf(this.mirror, undefined, {}));
    const { stream, conninfo } = this.inspection;
    await journal.open({
      leastSerial: SAVED_TABLES.in(this.inspection.progress)?.serial ?? 0,
      isAfresh: this.#isFirstRun && !!this.#context.loads?.isInitial,
      isLeftOut: (oid) => this.options.choices.refused.has(oid),
      // With no state folder, the stream that has the database may be the one that is meant.
      ...stream && { slot: stream.slot, conninfo },
    });
    return journal;
  }

  /** Even with `--no-initial-load`, DDL or a fault can have any table loaded. */
  async #inspectLoads(): Promise<void> {
    const { conninfo, tables, findings } = this.inspection;
    if (conninfo === undefined) return;
    const from = this.options.loadSource ?? conninfo;
    const obstacles = await findings.attempt(() => loadObstacles(from, this.mirror, tables)) ?? [];
    const hexOnly = hexObstacles(tables, this.mirror.cluster.major, this.options);
    for (const error of [...obstacles, ...hexOnly]) {
      if (this.#context.loads!.isInitial) findings.fail(error);
      else findings.warn(error);
    }
  }

  /** Asks about a few tables at a time, since only the first fault is thrown. */
  async #inspectChoices(targets: Targets): Promise<void> {
    const { tables, progress, findings } = this.inspection;
    const { choices } = this.options;
    for (const name of choices.unknownColumns(tables)) {
      findings.warn({ code: "COLUMN_UNKNOWN", message: `No column matches "${name}"` });
    }
    const byName = Map.groupBy(tables, (table) => choices.rules.nameOf(table));
    for (const group of progress ? [] : byName.values()) {
      await findings.attempt(() => choices.requireDistinctNames(group));
    }
    if (this.#context.loads) return;
    for (const [root, group] of this.#groups) {
      if (!targets.has(keyOfSource(root))) {
        await findings.attempt(() => choices.requireOldRows(group));
      }
    }
    const { isLogical } = this.mirror.transactions;
    describeOffline(
      tables.filter((table) => choices.mayLackValues(table, isLogical)),
      findings.log,
    );
  }

  async #inspectRules(targets: readonly Target[], isReached: boolean): Promise<void> {
    const { database, inspection: { findings } } = this;
    const { layouts, sql } = this.#context;
    const { rules } = layouts.choices;
    // Tables that would share a name are asked about together.
    const byName = Map.groupBy(this.inspection.tables, (table) => rules.nameOf(table));
    for (const group of rules.tables.length > 0 ? byName.values() : []) {
      await findings.attempt(async () => {
        const check = (): Warning[] => requireFittingRules(group, layouts, sql.database, targets);
        for (const warning of check()) findings.warn(warning);
        if (isReached && await layouts.probes.rehearse(database)) check();
      });
    }
  }

  async #plan(targets: Targets, journal: Journal | undefined): Promise<LoadPlanner> {
    const { tables, progress, findings } = this.inspection;
    const first = new LoadPlanner(this.#context, targets, this.mirror.lsn);
    if (journal?.isForeign) first.supersede(tables);
    else if (this.#isFirstRun && this.#context.loads?.isInitial) first.outdate(tables);
    await this.#place(first, tables);
    if (journal) await this.#inspectAdditions(first, journal);
    // A table that this plan sets aside is made anew by the next.
    const planned = [...new Map([...targets, ...first.changes])]
      .filter((entry): entry is [string, Target] => entry[1] !== undefined);
    const second = new LoadPlanner(this.#context, new Map(planned), this.mirror.lsn);
    await this.#place(second, tables.filter((table) => first.reasons.has(rootOf(table).oid)));
    await findings.attempt(() => unblamed(() => second.endLoads(tables.map(({ oid }) => oid))));
    for (const warning of [...first.warnings, ...second.warnings]) {
      // A first run is refused for a clash that a later one only warns of.
      if (progress || warning.code !== "CLICKHOUSE_CLASH") findings.warn(warning);
    }
    return second;
  }

  async #place(planner: LoadPlanner, shapes: readonly TableShape[]): Promise<void> {
    for (const shape of shapes) {
      await this.inspection.findings.attempt(() => unblamed(() => planner.place(shape, "commit")));
    }
  }

  /** A column that a running stream has added since the journal was read is no user's. */
  async #inspectAdditions({ changes }: LoadPlanner, { targets, serial }: Journal): Promise<void> {
    for (const change of changes) {
      await this.inspection.findings.attempt(async () => {
        try {
          await unblamed(() =>
            checkAdditions(this.database, targets, { changes: new Map([change]) })
          );
        } catch (error) {
          if ((await this.#openJournal()).serial === serial) throw error;
        }
      });
    }
  }
}

/** Throws the cause of a table's fault, in place of the fault. */
async function unblamed(work: () => unknown): Promise<void> {
  try {
    await work();
  } catch (error) {
    throw error instanceof TableFault ? error.cause : error;
  }
}

function nameTaken(shape: TableShape, { name }: Target): WalsieveError {
  return new WalsieveError(
    "CLICKHOUSE_CLASH",
    `Table ${labelOf(shape, rootOf(shape))} is to be ${name} in ClickHouse, which has a table of ` +
      "that name that walsieve did not make",
    "Rename or drop that table in ClickHouse, give the source another name in a rule, or leave it " +
      "out with --exclude-table",
  );
}

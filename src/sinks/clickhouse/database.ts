// The sink's database in ClickHouse: looks at what is there, and runs steps on it.

import { WalsieveError, type WarningHandler } from "../../errors.ts";
import type { ClickHouseClient, RequestOptions } from "./client.ts";
import { quoteName, quoteText } from "./quote.ts";
import { DURABLE, type Statements } from "./statements.ts";
import { type CopyStep, type CreateStep, type ExchangeStep, REPLACED, type Step } from "./steps.ts";
import { droppedColumns, TableDefinition } from "./table_definition.ts";
import { type Moves, queryFor, type View, warningFor } from "./views.ts";

export class Database {
  statementCount = 0;
  readonly #client: ClickHouseClient;
  readonly #onWarning: WarningHandler;
  readonly #inserting: RequestOptions;
  readonly #commanding: RequestOptions;
  /** A condition for `system.tables`. */
  readonly #isOurs: string;

  constructor(client: ClickHouseClient, readonly sql: Statements, onWarning: WarningHandler) {
    this.#client = client;
    this.#onWarning = onWarning;
    this.#isOurs = `database = ${quoteText(sql.database)}`;
    // With one id, nothing can be overtaken by a request that timed out or whose process was killed.
    const queryId = `walsieve ${sql.database}`;
    const settings = { async_insert: 0, max_partitions_per_insert_block: 0 };
    this.#inserting = { queryId, settings };
    this.#commanding = {
      queryId,
      settings: {
        ...settings,
        alter_sync: 2,
        insert_allow_materialized_columns: 1,
        max_query_size: 16 * 1024 * 1024,
        max_table_size_to_drop: 0,
        max_partition_size_to_drop: 0,
      },
    };
  }

  query(sql: string): Promise<string[][]> {
    return this.#client.rows(sql, { queryId: this.#inserting.queryId });
  }

  /** `into` is a quoted table, perhaps with a list of columns. `rows` are in RowBinary. */
  insert(into: string, rows: Uint8Array): Promise<void> {
    return this.#client.insert(into, rows, this.#inserting);
  }

  async command(statement: string, hasRun?: RequestOptions["hasRun"]): Promise<void> {
    await this.#client.command(statement, { ...this.#commanding, hasRun });
    this.statementCount++;
  }

  async tableNames(): Promise<Set<string>> {
    const rows = await this.query(`SELECT name FROM system.tables WHERE ${this.#isOurs}`);
    return new Set(rows.flat());
  }

  async definitionOf(name: string): Promise<TableDefinition> {
    const statement = await this.#propertyOf(name, "create_table_query");
    return new TableDefinition(statement);
  }

  /** `followed` has the names of the tables that will get rows once the change is made. */
  run(step: Step, followed: ReadonlySet<string>): Promise<void> {
    if (typeof step === "string") return this.command(step);
    switch (step.kind) {
      case "create":
        return this.#create(step);
      case "copy":
        return this.#copy(step);
      case "exchange":
        return this.#exchange(step);
      case "views":
        return this.connectViews(followed, step.moves);
    }
  }

  /** Has inserts into these tables synced to disk, unless a user has set a table otherwise. */
  async makeDurable(names: ReadonlySet<string>): Promise<void> {
    const [setting] = DURABLE[0].split(" ");
    const lacking = await this.query(
      `SELECT name FROM system.tables WHERE ${this.#isOurs} AND position(engine_full, '${setting}') = 0`,
    );
    for (const [name] of lacking) {
      if (names.has(name)) await this.command(this.sql.makeDurable(name));
    }
  }

  /** Mends each materialized view that ClickHouse would not feed from the right table. */
  async connectViews(names: ReadonlySet<string>, planned: Moves): Promise<void> {
    const { sql } = this;
    const views = await this.#views(planned);
    if (views.length === 0) return;
    // A table is missing if a user has dropped it, or a step that would have made it was given up.
    const present = await this.tableNames();
    const followed = new Set([...names].filter((name) => present.has(name)));
    const moves: Moves = planned.map(([old, name]) => [old, present.has(name ?? "") ? name : null]);
    for (const view of views) {
      const warning = warningFor(view, sql.database, followed, moves);
      if (warning) this.#onWarning(warning);
      const query = queryFor(view, sql.database, followed, moves);
      if (query !== undefined) await this.command(sql.modifyQuery(view, query));
    }
  }

  async #views(moves: Moves): Promise<View[]> {
    const links = await this.query(
      `SELECT name, dependencies_database, dependencies_table FROM system.tables
      ARRAY JOIN dependencies_database, dependencies_table WHERE ${this.#isOurs}`,
    );
    const rows = await this.query(
      `SELECT database, name, as_select, create_table_query FROM system.tables
      WHERE engine = 'MaterializedView'`,
    );
    const keyOf = (database: string, name: string): string => quoteName(database) + quoteName(name);
    const feeders = new Map(links.map(([table, database, name]) => [keyOf(database, name), table]));
    const visible = new Set(rows.map(([database, name]) => keyOf(database, name)));
    for (const [table, database, name] of links) {
      const isMoved = moves.some(([, current]) => current === table);
      if (!isMoved || visible.has(keyOf(database, name))) continue;
      throw new WalsieveError(
        "CLICKHOUSE_REFUSED",
        `Materialized view ${database}.${name} has lost its table's name, and this user may not see it`,
        `Grant SELECT and ALTER VIEW on ${database}.${name} to ${this.#client.address.user}, and run again`,
      );
    }
    return rows.map(([database, name, query, statement]) => ({
      database,
      name,
      query,
      feeder: feeders.get(keyOf(database, name)),
      isRefreshable: / REFRESH (EVERY|AFTER) /.test(statement.split(" AS ")[0]),
    }));
  }

  async #create({ from, statement, fates }: CreateStep): Promise<void> {
    const old = await this.definitionOf(from);
    await this.command(new TableDefinition(statement).withAdditionsOf(old, fates));
    for (const dependent of old.dependentsOf(droppedColumns(fates))) {
      const message = `${dependent} of ClickHouse's ${from} is dropped with a column that it uses`;
      this.#onWarning({ code: "CLICKHOUSE_DEPENDENT", message });
    }
  }

  async #copy(step: CopyStep): Promise<void> {
    const from = await this.definitionOf(step.from);
    const to = await this.definitionOf(step.to);
    const ours = new Set(step.values.map(([name]) => name));
    const theirs = [...to.columns.keys()]
      .filter((name) => !ours.has(name) && from.columns.has(name) && to.hasOwnValues(name))
      .map((name) => [name, quoteName(name)] as const);
    await this.command(this.sql.insertSelect({ ...step, values: [...step.values, ...theirs] }));
  }

  async #exchange({ from, to }: ExchangeStep): Promise<void> {
    const hasRun = async (): Promise<boolean> =>
      await this.#propertyOf(from, "comment") !== REPLACED;
    if (!await hasRun()) await this.command(this.sql.exchange(from, to), hasRun);
  }

  async #propertyOf(table: string, property: string): Promise<string> {
    const [row] = await this.query(
      `SELECT ${property} FROM system.tables WHERE ${this.#isOurs} AND name = ${quoteText(table)}`,
    );
    if (row) return row[0];
    throw new WalsieveError(
      "CLICKHOUSE_REFUSED",
      `Expected the table ${table} in ClickHouse's database ${this.sql.database}, found none`,
      "Run again with --initial-load to have it made and loaded",
    );
  }
}

// The sink's database in ClickHouse: looks at what is there, and runs steps on it.

import { WalsieveError, type WarningHandler } from "../../base/errors.ts";
import {
  type ClickHouseClient,
  COMMAND_TIMEOUT_MILLISECONDS,
  type RequestOptions,
} from "./client.ts";
import { quoteName, quoteText } from "./quote.ts";
import { DURABLE, type Statements } from "./statements.ts";
import { type CopyStep, type CreateStep, type ExchangeStep, REPLACED, type Step } from "./steps.ts";
import { droppedColumns, TableDefinition } from "./table_definition.ts";
import { isRefusal, withViewRemedy } from "./refusals.ts";
import { createWithSecrets } from "./secrets.ts";
import { tokensOf } from "./tokens.ts";
import { ViewRepairs, type ViewScope } from "./view_repairs.ts";

export interface InsertOptions {
  /** Lets the insert run beside the other requests. Those of one lane are kept in order. */
  readonly lane?: number;
  /** Whether no row replaces another of the same insert. If that is wrong, FINAL still removes it. */
  readonly isDistinct?: boolean;
}

/** From this size on, looking for rows to collapse is a fifth of the work of an insert. */
const BULK_BYTES = 1024 * 1024;

export class Database {
  statementCount = 0;
  readonly views: ViewRepairs;
  readonly #client: ClickHouseClient;
  readonly #onWarning: WarningHandler;
  readonly #inserting: RequestOptions;
  readonly #commanding: RequestOptions;
  /** A condition for `system.tables`. */
  readonly #isOurs: string;

  constructor(client: ClickHouseClient, readonly sql: Statements, onWarning: WarningHandler) {
    this.#client = client;
    this.#onWarning = onWarning;
    this.views = new ViewRepairs(this, client.address.user, onWarning);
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
        // A user's profile may add FINAL to every SELECT, which would hide the tombstones.
        final: 0,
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

  /** The result in RowBinary, of a query that may have to read a whole table. */
  scan(sql: string): Promise<Uint8Array> {
    const timeoutMilliseconds = COMMAND_TIMEOUT_MILLISECONDS;
    return this.#client.query(sql, { ...this.#commanding, timeoutMilliseconds });
  }

  /** `into` is a quoted table, perhaps with a list of columns. `rows` are in RowBinary. */
  async insert(into: string, rows: Uint8Array, options: InsertOptions = {}): Promise<void> {
    const { queryId, settings } = this.#inLane(options.lane);
    const bulk = options.isDistinct && rows.length >= BULK_BYTES && { optimize_on_insert: 0 };
    try {
      await this.#client.insert(into, rows, { queryId, settings: { ...settings, ...bulk } });
    } catch (error) {
      throw isRefusal(error) ? withViewRemedy(error) : error;
    }
  }

  /** Resolves when no request of a lane is running, not even one of a process that was killed. */
  async awaitLane(lane: number): Promise<void> {
    await this.#client.rows("SELECT 1", this.#inLane(lane));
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

  run(step: Step, scope: ViewScope): Promise<void> {
    if (typeof step === "string") return this.command(step);
    switch (step.kind) {
      case "create":
        return this.#create(step);
      case "copy":
        return this.#copy(step);
      case "exchange":
        return this.#exchange(step);
      case "views":
        return this.views.repair(scope, step.moves, step.brokenViews);
      case "feed":
        return this.views.feed(step.table);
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

  #inLane(lane: number | undefined): RequestOptions {
    const options = this.#inserting;
    return lane === undefined
      ? options
      : { ...options, queryId: `${options.queryId} load ${lane}` };
  }

  async #create({ from, statement, fates, ruled }: CreateStep): Promise<void> {
    const old = await this.definitionOf(from);
    const successor = new TableDefinition(statement).withAdditionsOf(old, fates, ruled);
    if (old.elementsWithSecrets.length + old.clausesWithSecrets.length === 0) {
      await this.command(successor);
    } else await createWithSecrets(this, from, old, new TableDefinition(successor), fates);
    for (const dependent of old.dependentsOf(droppedColumns(fates))) {
      const message = `${dependent} of ClickHouse's ${from} is dropped with a column that it uses`;
      this.#onWarning({ code: "CLICKHOUSE_DEPENDENT", message });
    }
  }

  async #copy(step: CopyStep): Promise<void> {
    const from = await this.definitionOf(step.from);
    const to = await this.definitionOf(step.to);
    const ours = new Set(step.values.map(([name]) => name));
    const isBareName = (value: string): boolean => {
      const [{ name }, ...rest] = tokensOf(value);
      return rest.length === 0 && from.columns.has(name ?? "");
    };
    const converted = new Set(
      step.values.filter(([, value]) => !isBareName(value)).map(([name]) => name),
    );
    const theirs = [...to.columns.keys()]
      .filter((name) =>
        !ours.has(name) && from.columns.has(name) && to.keepsValues(name, converted)
      )
      .map((name): [string, string] => [name, quoteName(name)]);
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
      "Run again to have it made anew",
    );
  }
}

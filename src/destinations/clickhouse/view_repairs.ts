// Finds users' materialized views that get no rows, and alters them so that they do.
//
// A view that cannot be altered holds its table up, so that it misses no row. One that has missed
// rows already, or whose table is not being streamed, gets a warning instead.

import { WalsieveError, type WarningHandler } from "../../base/errors.ts";
import type { Database } from "./database.ts";
import { quoteName, quoteText } from "./quote.ts";
import { isRefusal } from "./refusals.ts";
import { hasSecret, tablesIn, tokensOf } from "./tokens.ts";
import { type Moves, queryFor, type SinkTables, type View, warningFor } from "./views.ts";

export interface ViewScope extends SinkTables {
  /** The tables that their views hold up if they cannot be repaired. */
  readonly required: ReadonlySet<string>;
}

type ViewName = Pick<View, "database" | "name">;

/** ClickHouse feeds the view from `table`, which is in the sink's database. */
interface Link extends ViewName {
  readonly table: string;
}

/** Why a view gets no rows. */
interface Problem {
  readonly view: ViewName;
  readonly cause: string;
  readonly remedy: string;
  /** The tables that must get no rows until it is mended. */
  readonly heldTables: readonly string[];
  /** Its query, if that can be seen. */
  readonly query?: string;
}

/** Views would miss the next rows of these tables. */
export class ViewCutOff extends WalsieveError {
  constructor({ view, cause, remedy }: Problem, readonly tables: ReadonlySet<string>) {
    super("CLICKHOUSE_REFUSED", `${labelOf(view)} would get no more rows. ${cause}`, remedy);
  }
}

export class ViewRepairs {
  readonly #database: Database;
  readonly #user: string;
  readonly #onWarning: WarningHandler;
  /** By view, the warning that this run has given and that still holds. */
  #warned = new Map<string, string>();
  /** The problems that have held tables up in this run. */
  readonly #holding: Problem[] = [];

  constructor(database: Database, user: string, onWarning: WarningHandler) {
    this.#database = database;
    this.#user = user;
    this.#onWarning = onWarning;
  }

  /** The views that the last {@link repair} left with a warning. */
  get broken(): string[] {
    return [...this.#warned.keys()];
  }

  /** The views in `alreadyBroken` hold up no table. */
  async repair(scope: ViewScope, moves: Moves, alreadyBroken: readonly string[]): Promise<void> {
    const problems = await this.#repairAll(scope, moves);
    const holding = problems.filter(({ view, heldTables }) =>
      heldTables.length > 0 && !alreadyBroken.includes(keyOf(view))
    );
    this.#holding.push(...holding);
    if (holding.length > 0) {
      throw new ViewCutOff(holding[0], new Set(holding.flatMap(({ heldTables }) => heldTables)));
    }
    const warned = new Map<string, string>();
    for (const { view, cause, remedy } of problems) {
      const key = keyOf(view);
      const message = `${labelOf(view)} gets no rows. ${cause}. ${remedy}`;
      const isNew = this.#warned.get(key) !== message;
      if (isNew) this.#onWarning({ code: "CLICKHOUSE_DEPENDENT", message });
      warned.set(key, message);
    }
    this.#warned = warned;
  }

  /** Throws if a view's query no longer fits a table, since the view would make it refuse every row. */
  async requireFit(table: string): Promise<void> {
    const database = this.#database;
    for (const view of await this.#views(await this.#links())) {
      const unmended = this.#holding.find((problem) =>
        problem.heldTables.includes(table) && keyOf(problem.view) === keyOf(view) &&
        problem.query === view.query
      );
      if (unmended) throw new ViewCutOff(unmended, new Set([table]));
      if (view.linkedTable !== table || hasSecret(tokensOf(view.query))) continue;
      await database.query(`DESCRIBE (${view.query})`).catch((error) => {
        if (!isRefusal(error)) throw error;
        throw new WalsieveError(
          error.code,
          `${labelOf(view)} does not fit ${table}. ${error.message}`,
          `Change its query with ${database.sql.alterView(view, "MODIFY QUERY")}, or drop the view`,
        );
      });
    }
  }

  /** Inserts a table's rows into it again, if it has views. Rows of the same version count as one. */
  async feed(table: string): Promise<void> {
    if (!(await this.#links()).some((link) => link.table === table)) return;
    const name = this.#database.sql.table(table);
    await this.#database.command(`INSERT INTO ${name} SELECT * FROM ${name}`).catch((error) => {
      if (!isRefusal(error)) throw error;
      const message = `The views of ${table} lack the rows of its load. ${error.message}`;
      this.#onWarning({ code: "CLICKHOUSE_DEPENDENT", message });
    });
  }

  async #repairAll(scope: ViewScope, planned: Moves): Promise<Problem[]> {
    const { sql } = this.#database;
    const links = await this.#links();
    const views = await this.#views(links);
    const problems = this.#hiddenViews(links, views, scope, planned);
    if (views.length === 0) return problems;
    // A table is missing if a user has dropped it, or a step that would have made it was skipped.
    const present = await this.#database.tableNames();
    const followed = new Set([...scope.followed].filter((name) => present.has(name)));
    const moves: Moves = planned.map(([old, name]) => [old, present.has(name ?? "") ? name : null]);
    for (const view of views) {
      const warning = warningFor(view, sql.database, followed, moves);
      if (warning) this.#onWarning(warning);
      const query = queryFor(view, sql.database, { known: scope.known, followed }, moves);
      if (query === undefined) continue;
      const tables = [...new Set(tablesIn(tokensOf(query), sql.database))];
      const heldTables = tables.filter((name) => scope.required.has(name));
      const cause = await this.#alter(view, query, heldTables.length > 0);
      if (cause === undefined) continue;
      const remedy = `Run ${sql.alterView(view, "MODIFY QUERY")} with a query that fits ` +
        `${tables.map((name) => sql.table(name)).join(" and ")}, or drop the view`;
      problems.push({ view, cause, remedy, heldTables, query: view.query });
    }
    return problems;
  }

  /** Links a view to the table that `query` names. Returns the cause if that cannot be done. */
  async #alter(view: View, query: string, isRequired: boolean): Promise<string | undefined> {
    const database = this.#database;
    try {
      if (!hasSecret(tokensOf(query))) {
        await database.command(database.sql.alterView(view, `MODIFY QUERY ${query}`));
        return undefined;
      }
      // Linking a view whose query no longer fits would make every insert fail. That is acceptable
      // only where the table would otherwise be held up.
      if (query === view.query && isRequired && await this.#linkWithoutQuery(view)) {
        return undefined;
      }
      return "Its query has a secret, which ClickHouse shows only as '[HIDDEN]', so walsieve " +
        "cannot write that query again";
    } catch (error) {
      if (!isRefusal(error)) throw error;
      return error.message;
    }
  }

  /** ClickHouse 26.7 makes the link anew at any ALTER, but does not check the query then. */
  async #linkWithoutQuery(view: View): Promise<boolean> {
    const database = this.#database;
    const action = `MODIFY COMMENT ${quoteText(view.comment)}`;
    await database.command(database.sql.alterView(view, action));
    const link = (await this.#links()).find((link) => keyOf(link) === keyOf(view));
    return link !== undefined && link.table !== view.linkedTable;
  }

  /** The views of renamed tables that this user has no right to see. */
  #hiddenViews(links: Link[], views: View[], scope: ViewScope, moves: Moves): Problem[] {
    const visible = new Set(views.map(keyOf));
    const newNames = new Set(moves.map(([, current]) => current));
    return links.filter((link) => newNames.has(link.table) && !visible.has(keyOf(link)))
      .map((link) => ({
        view: link,
        cause: `Its table is now ${link.table}, and ${this.#user} may not see the view`,
        remedy: `Grant SELECT and ALTER VIEW on ${keyOf(link)} to ${this.#user}`,
        heldTables: scope.required.has(link.table) ? [link.table] : [],
      }));
  }

  async #links(): Promise<Link[]> {
    const rows = await this.#database.query(
      `SELECT name, dependencies_database, dependencies_table FROM system.tables
      ARRAY JOIN dependencies_database, dependencies_table
      WHERE database = ${quoteText(this.#database.sql.database)}`,
    );
    return rows.map(([table, database, name]) => ({ table, database, name }));
  }

  async #views(links: readonly Link[]): Promise<View[]> {
    const rows = await this.#database.query(
      `SELECT database, name, as_select, comment, create_table_query FROM system.tables
      WHERE engine = 'MaterializedView'`,
    );
    const linkedTables = new Map(links.map((link) => [keyOf(link), link.table]));
    return rows.map(([database, name, query, comment, statement]) => ({
      database,
      name,
      query,
      comment,
      linkedTable: linkedTables.get(keyOf({ database, name })),
      isRefreshable: / REFRESH (EVERY|AFTER) /.test(statement.split(" AS ")[0]),
    }));
  }
}

function labelOf({ database, name }: ViewName): string {
  return `Materialized view ${database}.${name}`;
}

function keyOf({ database, name }: ViewName): string {
  return `${quoteName(database)}.${quoteName(name)}`;
}

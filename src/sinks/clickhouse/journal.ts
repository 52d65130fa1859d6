// What the sink has done to ClickHouse's tables, kept in a table beside them.
//
// ClickHouse has no transactions, so a change is first written down in one insert: the tables as
// they will be, the statements that make them so, and the position in the stream. The statements
// then run one by one, and each is ticked off. A run that finds some left begins with those, so at
// most the last one runs twice. All rows before the position were acknowledged before it was
// written, so a replay passes over them, and never meets a table that has moved on.

import { type Shape, shapeOf } from "../../archive/json_shape.ts";
import { WalsieveError } from "../../errors.ts";
import { ByteWriter } from "../../values/byte_writer.ts";
import { writeLength } from "./binary.ts";
import type { ClickHouseClient, RequestOptions } from "./client.ts";
import { doneOf, HEAD, type Head, readEntry, TARGET, VERSIONED } from "./journal_entries.ts";
import { quoteText } from "./quote.ts";
import type { Statements } from "./statements.ts";
import type { Target } from "./target.ts";

/** No source table may have a name that starts so. */
export const OWN_PREFIX = "_walsieve";

/** Targets by {@link keyOfTarget}. Undefined stands for one that is removed. */
export type TargetChanges = ReadonlyMap<string, Target | undefined>;

const FORMAT = 1;
/** Older servers lack some of the types, functions and settings that the sink uses. */
const OLDEST_YEAR = 24;
const TABLE = `${OWN_PREFIX}_journal`;
const encoder = new TextEncoder();

/** A retired table is known only by its name, since its source may come back and need another. */
export function keyOfTarget({ oid, name, isRetired }: Target): string {
  return isRetired ? `retired ${name}` : keyOfSource(oid);
}

export function keyOfSource(root: number): string {
  return `table ${root}`;
}

export class Journal {
  readonly targets = new Map<string, Target>();
  /** Everything before this has been applied. */
  position = 0n;
  /** Rises with each write. */
  serial = 0;
  statementCount = 0;
  readonly inserting: RequestOptions;
  readonly #commanding: RequestOptions;
  readonly #client: ClickHouseClient;
  readonly #sql: Statements;
  readonly #owner: string;

  constructor(client: ClickHouseClient, sql: Statements, owner: string) {
    this.#client = client;
    this.#sql = sql;
    this.#owner = owner;
    // With one id, nothing can be overtaken by a request that timed out or whose process was killed.
    const queryId = `walsieve ${sql.database}`;
    const settings = { async_insert: 0, max_partitions_per_insert_block: 0 };
    this.inserting = { queryId, settings };
    this.#commanding = {
      queryId,
      settings: {
        ...settings,
        alter_sync: 2,
        max_query_size: 16 * 1024 * 1024,
        max_table_size_to_drop: 0,
        max_partition_size_to_drop: 0,
      },
    };
  }

  /** Reads it, and finishes what it says was begun. `leastSerial` is what the cursor has seen. */
  async open(leastSerial: number): Promise<void> {
    const sql = this.#sql;
    await this.#checkVersion();
    const exists = (await this.tableNames()).has(TABLE);
    for (const statement of exists ? sql.sync(TABLE) : []) await this.#command(statement);
    const rows = exists
      ? await this.query(`SELECT key, value, serial FROM ${sql.table(TABLE)} FINAL`)
      : [];
    const entries = new Map(rows.map(([key, value]) => [key, value]));
    const read = <Value>(key: string, shape: Shape): Value =>
      readEntry(entries, key, shape, sql.table(TABLE));
    // A head of another format may have other members.
    let head = rows.length > 0 ? read<Head>("head", VERSIONED) : undefined;
    if (head?.format === FORMAT) head = read<Head>("head", HEAD);
    this.serial = rows.reduce((most, [, , serial]) => Math.max(most, Number(serial)), 0);
    this.#check(head, leastSerial);
    if (!head) return await this.#create();
    this.position = BigInt(head.position);
    for (const key of entries.keys().filter((key) => /^(table|retired) /.test(key))) {
      const isOwn = shapeOf(
        "that table",
        (value) => !value || keyOfTarget(value as Target) === key,
      );
      const target = read<Target | null>(key, (value) => TARGET(value) ?? isOwn(value));
      if (target) this.targets.set(key, target);
    }
    await this.#finish(head.steps, read("done", doneOf(head)));
  }

  /** All rows before `position` must have been acknowledged. */
  async apply(position: bigint, changes: TargetChanges, steps: readonly string[]): Promise<void> {
    if (position > this.position) this.position = position;
    const head: Head = {
      format: FORMAT,
      owner: this.#owner,
      cluster: this.#sql.cluster,
      position: `${this.position}`,
      steps,
    };
    await this.#write([["head", head], ["done", 0], ...changes]);
    for (const [key, target] of changes) {
      if (target) this.targets.set(key, target);
      else this.targets.delete(key);
    }
    await this.#finish(steps, 0);
  }

  /** For a new stream, to which an earlier one's position says nothing. */
  rewind(changes: TargetChanges): Promise<void> {
    this.position = 0n;
    return this.apply(0n, changes, []);
  }

  async tableNames(): Promise<Set<string>> {
    const database = quoteText(this.#sql.database);
    return new Set(
      (await this.query(`SELECT name FROM system.tables WHERE database = ${database}`)).flat(),
    );
  }

  query(sql: string): Promise<string[][]> {
    return this.#client.rows(sql, { queryId: this.inserting.queryId });
  }

  async #checkVersion(): Promise<void> {
    const [[version]] = await this.query("SELECT version()");
    if (parseInt(version) >= OLDEST_YEAR) return;
    throw new WalsieveError(
      "CLICKHOUSE_REFUSED",
      `Expected ClickHouse ${OLDEST_YEAR} or later, found ${version}`,
      "Upgrade it",
    );
  }

  #check(head: Head | undefined, leastSerial: number): void {
    const refuse = (what: string, remedy: string): never => {
      throw new WalsieveError("CLICKHOUSE_STATE", `Database ${this.#sql.database} ${what}`, remedy);
    };
    const clusterOf = (name?: string): string =>
      name === undefined ? "no cluster" : `cluster ${name}`;
    if (head && head.format !== FORMAT) {
      refuse(`has a journal of format ${head.format}, not ${FORMAT}`, "Use a newer walsieve");
    } else if (head && head.owner !== this.#owner) {
      refuse(
        `follows another source: expected ${this.#owner}, found ${head.owner}`,
        "Give each source a ClickHouse database of its own",
      );
    } else if (head && head.cluster !== this.#sql.cluster) {
      refuse(
        `was made for ${clusterOf(head.cluster)}, not ${clusterOf(this.#sql.cluster)}`,
        "Keep to that, or use another database",
      );
    } else if (this.serial < leastSerial) {
      refuse(
        `has lost what it was sent: expected entry ${leastSerial} in ${TABLE}, found ${this.serial}`,
        "Check the URL. If the database was dropped or restored, start afresh with `walsieve drop`",
      );
    }
  }

  async #create(): Promise<void> {
    const sql = this.#sql;
    // A user who may not create databases is refused even for one that exists.
    const known = await this.query(
      `SELECT 1 FROM system.databases WHERE name = ${quoteText(sql.database)}`,
    );
    if (known.length === 0 || sql.cluster !== undefined) await this.#command(sql.createDatabase());
    const columns = "key String, value String, serial UInt64";
    await this.#command(sql.createTable(TABLE, columns, "(serial) ORDER BY key"));
    await this.apply(0n, new Map(), []);
  }

  async #finish(steps: readonly string[], done: number): Promise<void> {
    while (done < steps.length) {
      await this.#command(steps[done]);
      await this.#write([["done", ++done]]);
    }
  }

  async #command(statement: string): Promise<void> {
    await this.#client.command(statement, this.#commanding);
    this.statementCount++;
  }

  async #write(entries: readonly (readonly [string, unknown])[]): Promise<void> {
    const out = new ByteWriter();
    for (const [key, value] of entries) {
      for (const text of [key, JSON.stringify(value ?? null)]) {
        const bytes = encoder.encode(text);
        writeLength(bytes.length, out);
        out.append(bytes);
      }
      out.reserve(8);
      out.view.setBigUint64(out.length, BigInt(this.serial + 1), true);
      out.length += 8;
    }
    await this.#client.insert(this.#sql.table(TABLE), out.written(), this.inserting);
    this.serial++;
  }
}

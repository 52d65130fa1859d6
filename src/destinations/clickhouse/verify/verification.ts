// Compares the tables of one database, in rounds. A round starts from the definitions that both sides
// have at one position. A table whose definition then changes is left to the next round.

import { WalsieveError } from "../../../base/errors.ts";
import { pause, Reminder } from "../../../base/waiting.ts";
import { plural } from "../../../base/wording.ts";
import type { Mirror } from "../../../catalog/mirror.ts";
import type { TableShape } from "../../../catalog/shape.ts";
import { loggedTables } from "../../../catalog/tables.ts";
import { Texts } from "../../../decode/change_batch.ts";
import { NotYet } from "../../../load/range_session.ts";
import { maxLsn } from "../../../wal/lsn.ts";
import type { FollowedDatabase, TableReport, VerifyOptions } from "../../copy.ts";
import type { ClickHouseClient } from "../client.ts";
import { SavedLoads } from "../load/saved_loads.ts";
import { TableDefinition } from "../table_definition.ts";
import { idsOf, labelOf, rootOf, storedColumnsOf, type Target } from "../target.ts";
import { describeRelations, type Relation } from "./source_rows.ts";
import type { SourceSession } from "./source_session.ts";
import {
  createStatementOf,
  readStoredTables,
  type StoredTable,
  type StoredTables,
} from "./stored_tables.ts";
import { awaitPosition, NotCatchingUp, progressOf, StreamWatch } from "./stream_watch.ts";
import { type Outcome, type Surroundings, TableCheck } from "./table_check.ts";

const ROUNDS = 3;
const ROUND_PAUSE_MILLISECONDS = 500;
/** Faults that concern one table, such as a lock, a privilege or a column that was dropped by hand. */
const TABLE_FAULTS = /^(SOURCE_REFUSED|CLICKHOUSE_REFUSED|VALUE_.*)$/;

const CHANGED: Outcome = {
  result: "unverified",
  reason: "it was altered, emptied or rewritten during each attempt",
};

const SET_ASIDE: Outcome = { result: "unverified", reason: "it is set aside, to be loaded again" };

/** By the OID of its root, each chosen table as its partitions or itself, in the order of their names. */
export function chosenTables(
  mirror: Mirror,
  { oid, selection }: FollowedDatabase,
): Map<number, TableShape[]> {
  const label = (shape: TableShape): string => labelOf(shape, rootOf(shape));
  const shapes = [...loggedTables(mirror, oid)].filter((table) => selection.selects(table));
  const groups = [...Map.groupBy(shapes, (shape) => rootOf(shape).oid)];
  return new Map(groups.sort(([, [a]], [, [b]]) => label(a) < label(b) ? -1 : 1));
}

export class Verification {
  readonly #database: FollowedDatabase;
  readonly #session: SourceSession;
  readonly #client: ClickHouseClient;
  readonly #options: VerifyOptions;
  readonly #stream: StreamWatch;
  readonly #reminder = new Reminder();
  /** The tables that are still to be reported. Undefined stands for all. */
  #wanted: ReadonlySet<number> | undefined;

  constructor(
    database: FollowedDatabase,
    session: SourceSession,
    client: ClickHouseClient,
    options: VerifyOptions,
  ) {
    this.#database = database;
    this.#session = session;
    this.#client = client;
    this.#options = options;
    this.#stream = new StreamWatch(database, () => this.#comparedTargets(), options.spillDir);
  }

  async *run(oids: readonly number[] | undefined): AsyncGenerator<TableReport> {
    this.#wanted = oids && new Set(oids);
    try {
      let left = new Map<number, TableReport>();
      for (let round = 1; round === 1 || (round <= ROUNDS && left.size > 0); round++) {
        if (round > 1) await pause(ROUND_PAUSE_MILLISECONDS);
        const earlier = left;
        left = new Map();
        for await (const report of this.#round()) {
          earlier.delete(report.oid);
          if (report.result === "unverified") left.set(report.oid, report);
          else yield report;
        }
        for (const { table, oid } of earlier.values()) {
          yield {
            table,
            oid,
            result: "unverified",
            reason: "it was dropped or detached meanwhile",
          };
        }
        this.#wanted = new Set(left.keys());
      }
      yield* left.values();
    } catch (error) {
      if (!(error instanceof NotCatchingUp)) throw error;
      throw new WalsieveError(
        "VERIFY_INCOMPLETE",
        `Cannot compare, since ${error.message}`,
        "`walsieve status` shows what holds the stream up. Run again when it has caught up",
      );
    } finally {
      await this.#stream.close();
    }
  }

  async *#round(): AsyncGenerator<TableReport> {
    const [database, session, stream] = [this.#database, this.#session, this.#stream];
    await stream.refresh();
    // All else is read later than these. So where one still holds at the end, everything agrees.
    const relations = await describeRelations(session);
    await stream.reach(await session.flushedEndLsn());
    const mirror = await stream.catalog();
    const tables = [...chosenTables(mirror, database)].filter(([oid]) => this.#isWanted(oid));
    const stored = await readStoredTables(this.#client);
    if (session.isStandby) {
      // Loads and rebuilds leave no tombstones, so each position must come after them.
      const lsn = maxLsn(progressOf(database).doneLsn, stored.lsn);
      await awaitPosition("the standby", lsn, database, () => session.endLsn());
    }
    const sizeOf = (shapes: TableShape[]): number =>
      shapes.reduce((sum, { oid }) => sum + (relations.get(oid)?.blocks ?? 0), 0);
    const total = sizeOf(tables.flatMap(([, shapes]) => shapes));
    const texts = new Texts(mirror.cluster.major, database);
    const shared = { ...this.#options, session, client: this.#client, stream, texts, relations };
    let done = 0;
    for (const [oid, shapes] of tables) {
      const table = labelOf(shapes[0], rootOf(shapes[0]));
      const onProgress = (blocks: number, rows: number): void => {
        database.log.progress?.(done + blocks, total);
        if (!this.#reminder.take()) return;
        const share = Math.floor(100 * (done + blocks) / total);
        database.log.info("verifying", `Read ${plural(rows, "row")} of ${table}, ${share}% of all`);
      };
      const outcome = await this.#check(oid, shapes, stored, { ...shared, onProgress });
      done += sizeOf(shapes);
      const target = stored.tables.get(oid)?.target;
      yield { table, oid, ...target && !target.isStaged && { copy: target.name }, ...outcome };
    }
  }

  async #check(
    oid: number,
    shapes: TableShape[],
    { tables, outdated }: StoredTables,
    around: Surroundings,
  ): Promise<Outcome> {
    const stored = tables.get(oid);
    const obstacle = this.#backlogObstacle(oid) ??
      obstacleOf(stored, outdated.has(oid) || this.#isAside(oid));
    if (obstacle) return obstacle;
    if (shapes.some(({ oid }) => !around.relations.has(oid))) return CHANGED;
    if (stored && isAhead(stored.target, shapes)) return CHANGED;
    const outcome = await this.#compare(stored?.target, shapes, around);
    if (!await this.#isUnchanged(oid, shapes, stored, around.relations)) {
      return this.#backlogObstacle(oid) ?? CHANGED;
    }
    // A table is marked so before the cursor passes any change that it is not given.
    if (this.#isAside(oid)) return SET_ASIDE;
    return outcome.result === "equal" ? outcome : this.#backlogObstacle(oid) ?? outcome;
  }

  async #compare(
    target: Target | undefined,
    shapes: TableShape[],
    around: Surroundings,
  ): Promise<Outcome> {
    const statement = target && await createStatementOf(this.#client, target.name);
    if (!statement) return { result: "differs", reason: "ClickHouse has no table for it" };
    const { columns } = new TableDefinition(statement);
    const lacking = storedColumnsOf(target.columns).find(({ name }) => !columns.has(name));
    if (lacking) {
      return { result: "differs", reason: `ClickHouse's table lacks column ${lacking.name}` };
    }
    try {
      const outcome = await new TableCheck(around, target, shapes, statement).run();
      const wasNeverLoaded = Object.values(target.sources).some(({ lacksRows }) => lacksRows);
      if (outcome.result !== "differs" || !wasNeverLoaded) return outcome;
      return { ...outcome, reason: "its earlier rows were never loaded" };
    } catch (error) {
      if (error instanceof NotYet) return CHANGED;
      if (!(error instanceof WalsieveError) || !TABLE_FAULTS.test(error.code)) throw error;
      return { result: "unverified", reason: error.message.split(". The statement was:")[0] };
    }
  }

  /** Whether both sides still have the definitions that the round began with. */
  async #isUnchanged(
    root: number,
    shapes: readonly TableShape[],
    stored: StoredTable | undefined,
    relations: ReadonlyMap<number, Relation>,
  ): Promise<boolean> {
    const storedNow = (await readStoredTables(this.#client, root)).tables.get(root);
    if (storedNow?.serial !== stored?.serial) return false;
    const now = await describeRelations(this.#session, shapes.map(({ oid }) => oid));
    return shapes.every(({ oid }) => now.get(oid)?.fingerprint === relations.get(oid)!.fingerprint);
  }

  #backlogObstacle(oid: number): Outcome | undefined {
    const { backlog } = this.#stream;
    if (backlog?.redefined.has(oid)) {
      const reason = "it has been created, altered, emptied or rewritten since the stream stopped";
      return { result: "skipped", reason };
    }
    const fault = backlog?.lost.get(oid);
    if (fault === undefined) return undefined;
    return { result: "unverified", reason: `the stream must catch up first: ${fault}` };
  }

  async #comparedTargets(): Promise<Map<number, Target>> {
    const { tables } = await readStoredTables(this.#client);
    const compared = tables.values().filter(({ target }) =>
      this.#isWanted(target.oid) && !target.isLog
    );
    return new Map(compared.map(({ target }) => [target.oid, target]));
  }

  #isAside(root: number): boolean {
    return new SavedLoads(this.#database.folder, this.#database.oid, true).aside.has(root);
  }

  #isWanted(oid: number): boolean {
    return this.#wanted?.has(oid) ?? true;
  }
}

/** Whether a target has a partition or a column that came after the catalog was read. */
function isAhead({ sources, columns }: Target, shapes: readonly TableShape[]): boolean {
  const oids = new Set(shapes.map(({ oid }) => oid));
  const ids = new Set(idsOf(shapes[0]));
  return Object.keys(sources).some((oid) => !oids.has(Number(oid))) ||
    columns.some(({ id }) => !ids.has(id));
}

/** What the journal and the state have against comparing a table. */
function obstacleOf(stored: StoredTable | undefined, isAside: boolean): Outcome | undefined {
  const unverified = (reason: string): Outcome => ({ result: "unverified", reason });
  if (!stored) return isAside ? SET_ASIDE : undefined;
  const { isLog, isStaged, sources } = stored.target;
  if (isLog) return { result: "skipped", reason: "it is kept as a log of changes" };
  if (isStaged || Object.values(sources).some(({ load }) => load)) {
    return unverified("it is being loaded");
  }
  if (isAside) return SET_ASIDE;
  return stored.isChanging ? unverified("a change of its definition is unfinished") : undefined;
}

// What the sink has done to ClickHouse's tables, kept in a table beside them.
//
// ClickHouse has no transactions, so a change is first written down in one insert: the tables as
// they will be, the steps that make them so, and the position in the stream. The steps then run one
// by one, and each is ticked off. A run that finds some left begins with those, so at most the last
// one runs twice. All rows before the position were acknowledged before it was written, so a replay
// passes over them, and never meets a table that has moved on.

import { UINT32, v } from "../../base/json.ts";
import { WalsieveError } from "../../base/errors.ts";
import { ByteWriter } from "../../base/byte_writer.ts";
import type { Database } from "./database.ts";
import {
  HEAD,
  type Head,
  keyOfTarget,
  readEntry,
  targetEntry,
  VERSIONED,
} from "./journal_entries.ts";
import { JOURNAL_TABLE } from "./names.ts";
import { isFilesOwner, notSharedWithFiles } from "./offline.ts";
import { quoteText } from "./quote.ts";
import {
  isParkedForDrop,
  isRefusal,
  isScratch,
  nameAfter,
  skipFirstStep,
  withSkipRemedy,
  withStrayColumns,
  withUsableNames,
} from "./refusals.ts";
import { releaseStatement } from "./release.ts";
import { hasSlot } from "./rival.ts";
import { writeLength } from "./row_binary.ts";
import type { Statements } from "./statements.ts";
import type { Step } from "./steps.ts";
import type { Target } from "./target.ts";
import { ViewCutOff, type ViewScope } from "./view_repairs.ts";

/** Targets by {@link keyOfTarget}. Undefined stands for one that is removed. */
export type TargetChanges = ReadonlyMap<string, Target | undefined>;

export interface OpenOptions {
  /** The serial that the cursor recorded. A journal with a lower one has lost entries. */
  readonly leastSerial: number;
  /** Whether this is a new stream that will load every table. */
  readonly isAfresh: boolean;
  /** Whether a source table is known not to be chosen. */
  readonly isLeftOut: (oid: number) => boolean;
  /** This stream's slot, if it has one. */
  readonly slot?: string;
  /** The source, on which to look for the slot of another stream that has the database. */
  readonly conninfo?: string;
}

/** In format 1, every step is a statement. */
const FORMATS = [1, 2];
const FORMAT = 2;
const AFRESH = "start afresh: run `walsieve drop`, and then a new stream with --initial-load";
const encoder = new TextEncoder();

/** Whether these tables have sources, and this run has chosen none of them. */
function areLeftOut(targets: readonly Target[], options: OpenOptions | undefined): boolean {
  const sources = targets.flatMap(({ sources }) => Object.keys(sources).map(Number));
  return sources.length > 0 && sources.every((oid) => options?.isLeftOut(oid));
}

function systemIdOf(owner: string): string {
  return /\d+/.exec(owner)?.[0] ?? "";
}

export class Journal {
  readonly targets = new Map<string, Target>();
  /** Everything before this has been applied. */
  position = 0n;
  /** Rises with each write. */
  serial = 0;
  /** The tables that were followed until {@link open} skipped a step on them. */
  readonly abandoned: Target[] = [];
  readonly #database: Database;
  readonly #sql: Statements;
  readonly #source: string;
  /** The source whose OIDs and LSNs the entries have. */
  #owner: string;
  #slot: string | undefined;
  /** The targets as they were before the change that is being made. */
  #earlier: Target[] = [];

  /** @param onRefusal Sets tables aside. With it, a step that ClickHouse refuses never stops the run. */
  constructor(
    database: Database,
    source: string,
    private readonly onRefusal?: (roots: number[], refusal: WalsieveError) => Promise<void>,
  ) {
    this.#database = database;
    this.#sql = database.sql;
    this.#owner = this.#source = source;
  }

  /** Whether the tables are those of another source's stream, until {@link rewind}. */
  get isForeign(): boolean {
    return this.#owner !== this.#source;
  }

  /** The names of the tables that get rows. */
  get followed(): Set<string> {
    const live = this.targets.values().filter(({ isRetired }) => !isRetired);
    return new Set(live.map(({ name }) => name));
  }

  /** Reads the journal, and runs any steps that an earlier run left unfinished. */
  async open(options: OpenOptions): Promise<void> {
    const [database, sql] = [this.#database, this.#sql];
    const exists = (await database.tableNames()).has(JOURNAL_TABLE);
    for (const statement of exists ? sql.sync(JOURNAL_TABLE) : []) {
      await database.command(statement);
    }
    const rows = exists
      ? await database.query(`SELECT key, value, serial FROM ${sql.table(JOURNAL_TABLE)} FINAL`)
      : [];
    const entries = new Map(rows.map(([key, value]) => [key, value]));
    const read = <Value>(key: string, schema: v.GenericSchema<Value>): Value =>
      readEntry(entries, key, schema, sql.table(JOURNAL_TABLE));
    // A head of another format may have other members, so its format is checked first.
    if (rows.length > 0) this.#checkFormat(read("head", VERSIONED).format);
    const head = rows.length > 0 ? read("head", HEAD) : undefined;
    const released = read("released", v.nullable(v.string()));
    this.serial = rows.reduce((most, [, , serial]) => Math.max(most, Number(serial)), 0);
    this.#check(head, released, options);
    this.#slot = options.slot;
    if (!head) return await this.#create();
    if (!released) await this.#requireNoRival(head, options);
    this.#owner = head.owner;
    this.position = BigInt(head.position);
    for (const key of entries.keys().filter((key) => /^(table|retired) /.test(key))) {
      const target = read(key, targetEntry(key));
      if (target) this.targets.set(key, target);
    }
    const done = read("done", v.pipe(UINT32, v.maxValue(head.steps.length)));
    if (released && !this.isForeign) await this.#write([["released", null]]);
    if (head.format === FORMAT || done === head.steps.length) {
      return await this.#finish(head.steps, done, options);
    }
    await this.#finish(await this.#upgrade(head.steps.slice(done)), 0, options);
  }

  /**
   * All rows before `position` must have been acknowledged. If `isLenient`, a view that cannot be
   * repaired gets a warning and does not stop the stream.
   */
  async apply(
    position: bigint,
    changes: TargetChanges,
    steps: readonly Step[],
    isLenient: boolean,
  ): Promise<void> {
    if (position > this.position) this.position = position;
    this.#earlier = [...changes.keys()].flatMap((key) => this.targets.get(key) ?? []);
    await this.#begin(changes, steps);
    await this.#finish(steps, 0, undefined, isLenient ? this.#lenientViewScope() : undefined);
  }

  /** Repairs the views that get no rows, and warns of each one that cannot be repaired. */
  repairViews(): Promise<void> {
    return this.#database.views.repair(this.#lenientViewScope(), [], []);
  }

  /** Resets the position and the owner, for a new stream that takes over an earlier one's tables. */
  async rewind(changes: TargetChanges, steps: readonly Step[]): Promise<void> {
    this.position = 0n;
    this.#owner = this.#source;
    await this.#begin(changes, steps, [["released", null]]);
    await this.#finish(steps, 0);
  }

  #refuse(what: string, remedy: string): never {
    throw new WalsieveError("CLICKHOUSE_STATE", `Database ${this.#sql.database} ${what}`, remedy);
  }

  #checkFormat(format: number): void {
    if (FORMATS.includes(format)) return;
    this.#refuse(`has a journal of format ${format}, not ${FORMAT}`, "Use a newer walsieve");
  }

  #check(head: Head | undefined, released: string | null, options: OpenOptions): void {
    const { cluster } = this.#sql;
    const clusterOf = (name?: string): string =>
      name === undefined ? "no cluster" : `cluster ${name}`;
    if (head && head.owner !== this.#source) {
      if ([head.owner, this.#source].some(isFilesOwner)) {
        throw notSharedWithFiles(this.#sql.database, head.owner, this.#source);
      }
      const systemId = systemIdOf(head.owner);
      const release = releaseStatement(this.#sql.table(JOURNAL_TABLE), systemId);
      const what = `follows another source: expected ${this.#source}, found ${head.owner}`;
      if (released !== systemId) {
        this.#refuse(
          what,
          "Give each source a ClickHouse database of its own. If that stream has ended for good, " +
            `as after pg_upgrade, run this in ClickHouse, and then a new stream with --initial-load: ${release}`,
        );
      }
      if (!options.isAfresh) {
        this.#refuse(what, "To replace its tables, run a new stream with --initial-load");
      }
    }
    if (head && head.cluster !== cluster) {
      this.#refuse(
        `was made for ${clusterOf(head.cluster)}, not ${clusterOf(cluster)}`,
        head.cluster === undefined
          ? "Pass --unset cluster in place of --cluster"
          : `Pass --cluster ${head.cluster}`,
      );
    }
    if (this.serial < options.leastSerial) {
      this.#refuse(
        `has lost what it was sent: expected entry ${options.leastSerial} in ${JOURNAL_TABLE}, ` +
          `found ${this.serial}`,
        `Check the URL. If the database was dropped or restored, ${AFRESH}`,
      );
    }
  }

  async #requireNoRival({ owner, slot }: Head, options: OpenOptions): Promise<void> {
    if (slot === undefined || slot === options.slot || options.conninfo === undefined) return;
    if (!await hasSlot(options.conninfo, slot)) return;
    const release = releaseStatement(this.#sql.table(JOURNAL_TABLE), systemIdOf(owner));
    this.#refuse(
      `belongs to another stream from this source, whose slot is ${slot}`,
      "Give each stream a ClickHouse database of its own. To replace that stream, first end it with " +
        "`walsieve drop` on its state folder. If that folder is lost, drop the slot if nothing " +
        `else uses it, or run this in ClickHouse: ${release}`,
    );
  }

  async #create(): Promise<void> {
    const [database, sql] = [this.#database, this.#sql];
    // A user who may not create databases is refused even for one that exists.
    const known = await database.query(
      `SELECT 1 FROM system.databases WHERE name = ${quoteText(sql.database)}`,
    );
    if (known.length === 0 || sql.cluster !== undefined) {
      await database.command(sql.createDatabase());
    }
    const columns = "key String, value String, serial UInt64";
    await database.command(sql.createTable(JOURNAL_TABLE, columns, "(serial) ORDER BY key"));
    await this.#begin(new Map(), []);
  }

  /** Writes the unfinished steps of format 1 down again, and returns them. */
  async #upgrade(unfinished: readonly Step[]): Promise<Step[]> {
    const { steps, renamed } = withUsableNames(unfinished, [...this.targets.values()], this.#sql);
    const changes = new Map<string, Target | undefined>();
    for (const [old, target] of renamed) {
      changes.set(keyOfTarget(old), undefined).set(keyOfTarget(target), target);
    }
    await this.#begin(changes, steps);
    return steps;
  }

  async #begin(
    changes: TargetChanges,
    steps: readonly Step[],
    more: readonly (readonly [string, unknown])[] = [],
  ): Promise<void> {
    const head: Head = {
      format: FORMAT,
      owner: this.#owner,
      slot: this.#slot,
      cluster: this.#sql.cluster,
      position: `${this.position}`,
      steps: [...steps],
    };
    await this.#write([["head", head], ["done", 0], ...changes, ...more]);
    for (const [key, target] of changes) {
      if (target) this.targets.set(key, target);
      else this.targets.delete(key);
    }
  }

  /** `startOptions` are given only for steps that an earlier run left. No others may be skipped. */
  async #finish(
    steps: readonly Step[],
    done: number,
    startOptions?: OpenOptions,
    scope = this.#viewScope(startOptions),
  ): Promise<void> {
    while (done < steps.length) {
      try {
        await this.#database.run(steps[done], scope);
      } catch (error) {
        if (!isRefusal(error)) throw error;
        const rest = await this.#skipOrThrow(steps, done, error, startOptions);
        return await this.#finish(
          rest,
          0,
          startOptions,
          this.onRefusal && this.#lenientViewScope(),
        );
      }
      await this.#write([["done", ++done]]);
    }
  }

  #viewScope(startOptions: OpenOptions | undefined): ViewScope {
    const targets = [...this.targets.values()];
    const required = targets.filter((target) =>
      !target.isRetired && !startOptions?.isAfresh && !areLeftOut([target], startOptions)
    );
    return {
      known: new Set(targets.map(({ name }) => name)),
      followed: this.followed,
      required: new Set(required.map(({ name }) => name)),
    };
  }

  #lenientViewScope(): ViewScope {
    return { ...this.#viewScope(undefined), required: new Set() };
  }

  /** Skips the step after those that are `done`, and returns those that are still to run, or else throws. */
  async #skipOrThrow(
    all: readonly Step[],
    done: number,
    refusal: WalsieveError,
    startOptions: OpenOptions | undefined,
  ): Promise<readonly Step[]> {
    const steps = all.slice(done);
    // All of the change but its views has then been made.
    const isCutOff = refusal instanceof ViewCutOff && this.onRefusal;
    const { tables, rest } = isCutOff
      ? { tables: refusal.tables, rest: steps.slice(1) }
      : skipFirstStep(steps, this.#sql.database);
    if (tables.size === 0) throw refusal;
    const present = [...await this.#database.tableNames()].filter((name) => tables.has(name));
    const isWaste = (name: string): boolean =>
      isScratch(name) || isParkedForDrop(name, steps, this.#sql.database);
    const userTables = present.filter((name) => !isWaste(name));
    const targets = [...this.targets.values()].filter(({ name }) => tables.has(name));
    const maySkip = startOptions !== undefined &&
      (userTables.length === 0 || startOptions.isAfresh || areLeftOut(targets, startOptions));
    if (!maySkip && !this.onRefusal) throw withSkipRemedy(refusal, userTables);
    const followed = targets.filter(({ isRetired }) => !isRetired);
    await this.onRefusal?.(followed.map(({ oid }) => oid), refusal);
    for (const name of present.filter(isWaste)) {
      await this.#database.command(this.#sql.drop(name));
    }
    const changes = new Map<string, Target | undefined>();
    for (const target of targets) changes.set(keyOfTarget(target), undefined);
    for (const name of userTables) {
      // Tables may be halfway through a swap of names.
      const finalName = nameAfter(name, steps, this.#sql.database);
      const planned = targets.find((target) => target.name === finalName);
      const earlier = this.#earlier.filter(({ oid, isStaged }) =>
        !isStaged && oid === planned?.oid
      );
      const was = isCutOff
        ? planned
        : earlier.find((target) => target.name === name) ?? earlier[0] ?? planned;
      const unknown = { oid: 0, columns: [], key: [], isLog: false, isPartitioned: false };
      const isOutdated = this.onRefusal && followed.some(({ oid }) => oid === was?.oid);
      const halfChanged = was && withStrayColumns(was, followed, all, this.#sql.database);
      const kept = { ...unknown, ...halfChanged, name, sources: {}, isRetired: true, isOutdated };
      changes.set(keyOfTarget(kept), kept);
    }
    await this.#begin(changes, rest);
    // A table that was only about to be made has lost no rows.
    const wasNew = typeof steps[0] === "string" && steps[0].startsWith("CREATE") &&
      tables.size === 1;
    if (!wasNew && !this.onRefusal) this.abandoned.push(...followed);
    return rest;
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
    await this.#database.insert(this.#sql.table(JOURNAL_TABLE), out.written());
    this.serial++;
  }
}

// Carries out the loads that the journal calls for, beside the stream. See docs/reference/load.md.
//
// The journal says which tables are being loaded, and from which LSN on. At each checkpoint this begins the
// loads of tables that were set aside, keeps a task for each load, and ends the loads that are complete.

import type { WalsieveError } from "../../../base/errors.ts";
import { Reminder } from "../../../base/waiting.ts";
import { plural } from "../../../base/wording.ts";
import { disk } from "../../../fs/disk.ts";
import { NotYet } from "../../../load/range_session.ts";
import { type Run, stateOf } from "../../../run/stage.ts";
import type { Status } from "../../../run/status.ts";
import { formatLsn, type Lsn, parseLsn } from "../../../wal/lsn.ts";
import { MAX_JOBS } from "../defaults.ts";
import type { Journal, TargetChanges } from "../journal.ts";
import { keyOfSource } from "../journal_entries.ts";
import { isRefusal } from "../refusals.ts";
import { isAdaptable, type Schema } from "../schema.ts";
import { labelOf, type Target } from "../target.ts";
import type { AsideTables } from "./aside.ts";
import { pendingRequests } from "./requests.ts";
import type { SavedLoads } from "./saved_loads.ts";
import { Task } from "./task.ts";
import { type WorkerOptions, Workers } from "./workers.ts";

export interface LoadsOptions extends Omit<WorkerOptions, "tasks" | "onJobEnd" | "fail"> {
  readonly run: Run;
  readonly journal: Journal;
  readonly schema: Schema;
  readonly saved: SavedLoads;
  readonly aside: AsideTables;
}

export class Loads {
  /** By the OID of the table with storage. */
  readonly tasks = new Map<number, Task>();
  readonly #options: LoadsOptions;
  readonly #run: Run;
  readonly #workers: Workers;
  readonly #reminder = new Reminder();
  /** By root OID, what has been found in the middle of a batch to need a load, and why. */
  readonly #demanded = new Map<number, string>();
  /** Whether the journal may call for loads that have no task yet. */
  #isBehind = true;
  /** Where the saved cursor is. */
  #savedLsn: Lsn = -1n;
  /** The tables and rows that have been loaded since there was last no task. */
  #ended = { tables: 0, rows: 0 };

  constructor(options: LoadsOptions) {
    const { run } = this.#options = options;
    this.#run = run;
    this.#workers = new Workers({
      ...options,
      tasks: () => this.tasks.values().filter((task) => this.#mayRun(task)),
      onJobEnd: (tasks) => this.#noteJob(tasks),
      fail: run.fail,
    });
    run.halted.addEventListener("abort", () => this.close());
  }

  /** Whether tables are on their way to being whole. Those that wait after a fault do not count. */
  get isBusy(): boolean {
    return this.#isBehind || this.#demanded.size > 0 || this.#options.aside.due.length > 0 ||
      this.tasks.values().some(({ fault }) => !fault);
  }

  /** The fault of a table that is not whole, if there is such a table. */
  get fault(): WalsieveError | undefined {
    const { aside } = this.#options;
    const [root] = aside.reasons.keys();
    return aside.faultOf(root)?.error ?? this.tasks.values().find(({ fault }) => fault)?.fault;
  }

  get progress(): Status["load"] {
    const { tables: tables_done, rows } = this.#ended;
    if (this.tasks.size === 0) return undefined;
    const sum = { tables: tables_done + this.tasks.size, tables_done, rows, estimated_rows: rows };
    for (const { isCopied, rowCount, estimatedRows } of this.tasks.values()) {
      if (isCopied) sum.tables_done++;
      sum.rows += rowCount;
      sum.estimated_rows += isCopied ? rowCount : Math.max(rowCount, estimatedRows);
    }
    return sum;
  }

  /** Waits for the inserts that a killed process may have left running, before any table is changed. */
  async fence(): Promise<void> {
    const lanes = Array.from({ length: MAX_JOBS }, (_, lane) => lane);
    for (const lane of this.#options.saved.isLoading ? lanes : []) {
      await this.#options.database.awaitLane(lane);
    }
  }

  /** Follows the start of the schema, which may have left nothing to do. */
  async start(): Promise<void> {
    await this.#takeRequests();
    const { schema, journal } = this.#options;
    this.#isBehind = schema.hasNewcomers || journal.targets.values().some(isUnfinished);
  }

  /** Has a table set aside at the next checkpoint. */
  demand(root: number, reason: string): void {
    this.#demanded.set(root, reason);
  }

  /** Stops the jobs that would write to a table as it was before these changes. */
  async beforeChange(changes: TargetChanges): Promise<void> {
    const isSameLayout = new Map<Target, boolean>();
    for (const task of this.tasks.values()) {
      const key = keyOfSource(task.target.oid);
      if (!changes.has(key)) continue;
      const next = changes.get(key);
      if (!isSameLayout.has(task.target)) {
        isSameLayout.set(task.target, layoutOf(task.target) === layoutOf(next));
      }
      const isSameLoad = next?.sources[task.oid]?.load?.id === task.mark.id;
      if (!isSameLoad || !isSameLayout.get(task.target)) task.isHeld = true;
    }
    const isLoadInvolved = this.tasks.values().some(({ isHeld }) => isHeld) ||
      changes.values().some((target) => target && isUnfinished(target));
    if (isLoadInvolved) this.#isBehind = true;
    await this.#workers.stopHeld();
  }

  /** The stream has all the WAL that the source has. What that makes due need not wait for a second. */
  noteCaughtUp(): void {
    const isAwaited = this.tasks.values().every(({ isCopied }) => isCopied);
    if (isAwaited && this.isBusy) this.#run.requestCheckpoint();
  }

  /** A step of each checkpoint, while the mirror and the tables are both as of the stream's position. */
  async maintain(): Promise<void> {
    const { schema, aside, saved, backup } = this.#options;
    const { readLsn, progress, halted } = this.#run;
    await this.saveDemands();
    // While WAL is read again, the tables may be ahead of the stream.
    if (halted.aborted || readLsn < progress.doneLsn || !await schema.settle(readLsn)) return;
    await this.#takeRequests();
    for (const root of aside.reasons.keys()) {
      // The fault of a table that has gone is over.
      if (!schema.tables.committed.has(root) && !schema.follows(root)) aside.hasten(root);
    }
    const due = aside.dueAt(readLsn);
    if (due.length > 0) await schema.reload(due).then(() => saved.save());
    if (backup && saved.backupLsn === undefined) {
      saved.backupLsn = formatLsn(readLsn);
      await saved.save();
    }
    if (!this.#isBehind && this.tasks.size === 0) return;
    await saved.noteLoading(true);
    await this.#updateTasks();
    await this.#adapt();
    await schema.loadAgain(this.#endedByFailover(), "the source has failed over during its load");
    await this.#endLoads();
    await this.#updateTasks();
    this.#isBehind = false;
    await saved.noteLoading(this.tasks.size > 0);
    this.#report();
    if (this.tasks.size === 0) await this.#workers.rest();
    else this.#workers.wake();
  }

  /** The cursor must not pass the cause of a demand before that is durable. */
  async saveDemands(): Promise<void> {
    if (this.#demanded.size === 0) return;
    const saving = this.#options.aside.add([...this.#demanded]);
    this.#demanded.clear();
    await saving;
  }

  noteSaved(doneLsn: Lsn): void {
    this.#savedLsn = doneLsn;
    this.#workers.wake();
  }

  async close(): Promise<void> {
    await this.#workers.close();
    await this.#options.backup?.close();
  }

  /** A run takes back the chunks beyond its cursor, so none may be seeded before the cursor is past them. */
  #mayRun(task: Task): boolean {
    return BigInt(task.mark.lsn) <= this.#savedLsn && this.#forkIn(task) === undefined &&
      !this.#options.aside.has(task.target.oid);
  }

  /** Where the source's history has forked since a load began. Its ranges may have commits that were lost. */
  #forkIn({ mark }: Task): Lsn | undefined {
    const { fromLsn = 0n } = this.#run.source.history.timelines.at(-1) ?? {};
    return fromLsn >= BigInt(mark.lsn) ? fromLsn : undefined;
  }

  #endedByFailover(): number[] {
    const { readLsn } = this.#run;
    return [...this.tasks.values()].filter((task) => (this.#forkIn(task) ?? readLsn) < readLsn)
      .map(({ oid }) => oid);
  }

  *#loading(): Generator<[oid: number, target: Target]> {
    for (const target of this.#options.journal.targets.values()) {
      for (const oid in target.sources) if (target.sources[oid].load) yield [Number(oid), target];
    }
  }

  async #takeRequests(): Promise<void> {
    const { aside, schema } = this.#options;
    const requests = pendingRequests(stateOf(this.#run).path, this.#run.mirror.database!);
    for (const { roots, reason, path } of requests) {
      for (const root of roots) aside.hasten(root);
      await aside.add(roots.filter((root) => schema.follows(root)).map((root) => [root, reason]));
      disk.remove(path);
    }
  }

  async #updateTasks(): Promise<void> {
    const { schema, saved, backup, source } = this.#options;
    const { mirror, readLsn, log } = this.#run;
    const view = mirror.view(mirror.database!);
    const old = new Map(this.tasks);
    this.tasks.clear();
    for (const [oid, target] of this.#loading()) {
      const mark = target.sources[oid].load!;
      const kept = old.get(oid);
      const task = kept?.mark.id === mark.id
        ? kept
        : new Task(oid, mark, readLsn, saved.tasks.get(oid));
      const shape = schema.tables.committed.get(oid)!;
      if (shape !== task.shape) task.retryAt = 0;
      if (shape !== task.shape || task.error) {
        task.file = view.locatorOf(view.relation(oid)!).relNumber;
      }
      this.tasks.set(oid, Object.assign(task, { shape, target, isHeld: false }));
    }
    for (const oid of saved.tasks.keys()) if (!this.tasks.has(oid)) saved.tasks.delete(oid);
    if (old.size === 0 && this.tasks.size > 0) {
      const hasRows = this.tasks.values().some(({ mark }) => !mark.isSeedOnly);
      const what = hasRows ? "Loading" : "Copying the long values of";
      log.info("load", `${what} ${plural(this.tasks.size, "table")}`);
      this.#reminder.postpone();
    }
    // With a server, a backup serves only the first load. A year later it may be gone.
    const isFirstLoad = ({ mark }: Task): boolean =>
      BigInt(mark.lsn) <= parseLsn(saved.backupLsn!)!;
    await backup?.serve([...this.tasks.values()].filter((task) => !source || isFirstLoad(task)));
  }

  /** Changes the tables that could not take a copied row as they were. */
  async #adapt(): Promise<void> {
    for (const task of [...this.tasks.values()]) {
      if (!isAdaptable(task.error)) continue;
      await this.#options.schema.adapt(task.shape, task.error, 0n);
      task.succeed();
    }
  }

  async #endLoads(): Promise<void> {
    const { schema, journal, aside } = this.#options;
    const isWhole = (task: Task): boolean =>
      task.isCopied && !task.isHeld && task.endLsn <= this.#run.readLsn && this.#mayRun(task);
    const whole = [...this.tasks.values()].filter(isWhole);
    // A staged table can also be complete because its last partition has been truncated or dropped.
    const hasStaged = journal.targets.values().some(({ isStaged }) => isStaged);
    if (whole.length > 0 || hasStaged) await schema.endLoads(whole.map(({ oid }) => oid));
    for (const { rowCount, target } of whole) {
      if (aside.has(target.oid)) continue;
      this.#ended.tables++;
      this.#ended.rows += rowCount;
    }
  }

  async #noteJob(tasks: readonly Task[]): Promise<void> {
    const { saved } = this.#options;
    const moved = tasks.filter(({ error, isHeld }) => !error && !isHeld);
    for (const task of moved) saved.tasks.set(task.oid, task.saved);
    for (const task of tasks) await this.#noteFailure(task);
    if (moved.length > 0) await saved.save();
    const { rows = 0, estimated_rows = 0 } = this.progress ?? {};
    if (tasks.some(({ error }) => isAdaptable(error))) this.#run.requestCheckpoint();
    this.#run.log.progress?.(rows, estimated_rows);
    const mayEnd = this.tasks.values().every(({ isCopied, error }) => isCopied || error);
    if (mayEnd && tasks.some(({ error }) => !(error instanceof NotYet))) {
      this.#run.requestCheckpoint();
    }
  }

  async #noteFailure({ error, fault, shape, target }: Task): Promise<void> {
    if (!error || error instanceof NotYet || isAdaptable(error)) return;
    // A staged table has a copy of the user's constraints, and only a new one gets what is mended in those.
    if (isRefusal(error) && target.isStaged) {
      return await this.#options.aside.add([[target.oid, error]]);
    }
    this.#run.log.warn({
      code: "LOAD_RETRY",
      message: `A range of ${labelOf(shape)} has failed, and will be tried again. ${error.code}: ` +
        `${error.message}${fault ? `. ${fault.remedy}` : ""}`,
    });
  }

  #report(): void {
    const { log } = this.#run;
    const { progress } = this;
    if (!progress) {
      if (this.#ended.tables > 0) log.info("loaded", `Loaded ${plural(this.#ended.rows, "row")}`);
      this.#ended = { tables: 0, rows: 0 };
    } else if (this.#reminder.take()) {
      // A lasting fault has its own warnings, at growing intervals.
      if (this.tasks.values().every(({ fault }) => fault)) return;
      const { rows, estimated_rows, tables, tables_done } = progress;
      log.info(
        "loading",
        `Loaded ${rows} of about ${estimated_rows} rows, and ${tables_done} of ` +
          plural(tables, "table"),
      );
      const waiting = this.tasks.values().find(({ error }) => error instanceof NotYet);
      if (!waiting) return;
      log.info(
        "waiting",
        `The load of ${labelOf(waiting.shape)} waits for ${waiting.error!.message}`,
      );
    }
  }
}

function isUnfinished({ isStaged, sources }: Target): boolean {
  return isStaged || Object.values(sources).some(({ load }) => load);
}

/** All of a target that a job depends on. */
function layoutOf(target: Target | undefined): string {
  return JSON.stringify({ ...target, sources: undefined });
}

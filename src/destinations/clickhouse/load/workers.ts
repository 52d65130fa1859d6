// Runs the jobs of the loads in the background, several at once.

import { ByteWriter } from "../../../base/byte_writer.ts";
import { clock } from "../../../base/clock.ts";
import { WalsieveError } from "../../../base/errors.ts";
import { NotYet, RangeSession, type RangeSource } from "../../../load/range_session.ts";
import type { Database } from "../database.ts";
import { Job, type JobOptions, type Slot } from "./job.ts";
import type { JobLimit } from "./job_limit.ts";
import type { Task } from "./task.ts";

/** A job locks no more partitions than this. */
const TABLES_PER_JOB = 64;

export interface WorkerOptions extends JobOptions {
  readonly source: RangeSource | undefined;
  readonly database: Database;
  readonly jobCount: number;
  readonly jobLimit: JobLimit;
  /** The tasks that may be worked on. */
  readonly tasks: () => Iterable<Task>;
  /** A job has ended. Its slot stays taken until this resolves. */
  readonly onJobEnd: (tasks: readonly Task[]) => Promise<void>;
  /** Ends the run with a fault that is no table's. */
  readonly fail: (error: unknown) => void;
}

export class Workers {
  readonly #options: WorkerOptions;
  readonly #slots: readonly Slot[];
  readonly #running = new Map<Slot, { job: Job; ended: Promise<void> }>();
  #timer: ReturnType<typeof setTimeout> | undefined;
  #isClosed = false;

  constructor(options: WorkerOptions) {
    const { source, database, jobCount } = this.#options = options;
    this.#slots = Array.from({ length: jobCount }, (_, lane): Slot => ({
      session: source && new RangeSession(source),
      out: new ByteWriter(),
      insert: ({ name }, columnList, rows) =>
        database.insert(`${database.sql.table(name)} (${columnList})`, rows, {
          lane,
          isDistinct: true,
        }),
    }));
  }

  /** Starts as many jobs as there are slots and work for. */
  wake(): void {
    const { jobLimit } = this.#options;
    clearTimeout(this.#timer);
    for (const slot of this.#isClosed ? [] : this.#slots) {
      if (this.#running.has(slot)) continue;
      const tasks = this.#nextTasks();
      if (tasks.length === 0 || !jobLimit.take(this)) break;
      const job = new Job(tasks, slot, this.#options);
      const ended = this.#run(job).catch(this.#options.fail).finally(async () => {
        if (jobLimit.hasRival(this)) await slot.session?.hangUp();
        this.#running.delete(slot);
        jobLimit.giveBack(this);
        this.wake();
      });
      this.#running.set(slot, { job, ended });
    }
  }

  /** Calls off the jobs of the tasks that are held, and waits until none of their rows is on its way. */
  async stopHeld(): Promise<void> {
    const held = [...this.#running.values()]
      .filter(({ job }) => this.#isClosed || job.tasks.some(({ isHeld }) => isHeld));
    await Promise.all(held.flatMap(({ job, ended }) => [job.callOff(), ended]));
  }

  /** Hangs up, and frees the buffers. There must be no task left. */
  async rest(): Promise<void> {
    const idle = this.#slots.filter((slot) => !this.#running.has(slot));
    for (const slot of idle) Object.assign(slot, { out: new ByteWriter() });
    await Promise.all(idle.map(({ session }) => session?.hangUp()));
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    clearTimeout(this.#timer);
    await Promise.all([this.stopHeld(), ...this.#slots.map(({ session }) => session?.close())]);
  }

  /** The table with the least left goes first, so that a large one keeps no small one waiting. */
  #nextTasks(): Task[] {
    const now = clock.now();
    const waiting = [...this.#options.tasks()].filter(({ hasWork }) => hasWork);
    const due = waiting.filter(({ retryAt }) => retryAt <= now);
    if (due.length === 0) {
      const retryAt = waiting.reduce((least, task) => Math.min(least, task.retryAt), Infinity);
      if (retryAt < Infinity) this.#timer = setTimeout(() => this.wake(), retryAt - now + 1);
      return [];
    }
    const first = due.reduce((best, task) => task.leftCount < best.leftCount ? task : best);
    // After a fault a table goes alone, since it is not known which of the job's tables had it.
    const { backup } = this.#options;
    const mayShare = (task: Task): boolean =>
      task.target === first.target && backup?.lsnOf(task) === backup?.lsnOf(first) &&
      !task.rows.isMeasured && task.failures === 0;
    return mayShare(first) ? due.filter(mayShare).slice(0, TABLES_PER_JOB) : [first];
  }

  async #run(job: Job): Promise<void> {
    try {
      await job.run(() => queueMicrotask(() => this.wake()));
    } catch (error) {
      if (job.isCalledOff) return;
      if (!(error instanceof NotYet || error instanceof WalsieveError)) throw error;
      const culprit = job.tasks.length === 1 ? job.tasks[0] : job.current;
      if (culprit) culprit.fail(error);
      else job.tasks.forEach((task) => task.fail(new NotYet(`a job of its own: ${error.message}`)));
    }
    await this.#options.onJobEnd(job.tasks);
  }
}

// The tables that are set aside: their changes are dropped, and they wait to be loaded again.

import { clock } from "../../../base/clock.ts";
import { type Log, WalsieveError } from "../../../base/errors.ts";
import { formatLsn, type Lsn, parseLsn } from "../../../wal/lsn.ts";
import type { Reason, SavedLoads } from "./saved_loads.ts";

/** The faults that concern one table, so that the others can go on. */
const TABLE_FAULTS = /^VALUE_|^CLICKHOUSE_(VALUE|UNCHANGED|NO_KEY|CLASH|REFUSED)$/;

/** A table whose fault comes back waits ever longer, so that the source is not read over and over. */
const FIRST_DELAY_MILLISECONDS = 10_000;
const MAX_DELAY_MILLISECONDS = 3600_000;
/** A table that has gone this long without a fault is loaded at once at the next. */
const FORGIVEN_MILLISECONDS = 6 * MAX_DELAY_MILLISECONDS;

export function isTableFault(error: unknown): error is WalsieveError {
  return error instanceof WalsieveError && TABLE_FAULTS.test(error.code);
}

/** A table's last fault. */
export interface Fault {
  readonly error: WalsieveError;
  readonly time: string;
  /** How many came shortly before it. */
  readonly repeats: number;
  readonly retryAt: number;
}

/** By root OID. It outlasts a run, and not the process: whoever restarts that may have mended the cause. */
export type Faults = Map<number, Fault>;

export class AsideTables {
  readonly #saved: SavedLoads;
  readonly #faults: Faults;
  readonly #log: Log;
  readonly #labelOf: (root: number) => string;
  /** By root OID, where the stream must be before a load can read the table. */
  readonly #earliestLsns = new Map<number, Lsn>();

  constructor(saved: SavedLoads, faults: Faults, log: Log, labelOf: (root: number) => string) {
    this.#saved = saved;
    this.#faults = faults;
    this.#log = log;
    this.#labelOf = labelOf;
  }

  /** By root OID. */
  get reasons(): ReadonlyMap<number, Reason> {
    return this.#saved.aside;
  }

  /** Resolves once it is durable that these tables are set aside. */
  get saved(): Promise<void> {
    return this.#saved.written;
  }

  /** The roots that wait for no retry. */
  get due(): number[] {
    const now = clock.now();
    return [...this.reasons.keys()].filter((root) => (this.#faults.get(root)?.retryAt ?? 0) <= now);
  }

  /** The roots whose loads may begin when the stream is at `lsn`. */
  dueAt(lsn: Lsn): number[] {
    return this.due.filter((root) => (this.#earliestLsns.get(root) ?? lsn) <= lsn);
  }

  has(root: number): boolean {
    return this.#saved.aside.has(root);
  }

  faultOf(root: number): Fault | undefined {
    return this.#faults.get(root);
  }

  /**
   * Sets tables aside at once. Resolves when that is durable, and no later row may be acknowledged before.
   *
   * @param causes By root OID, a fault, or what completes "It is loaded again, because".
   */
  add(causes: Iterable<readonly [number, WalsieveError | string]>): Promise<void> {
    const time = new Date().toJSON();
    for (const [root, cause] of causes) {
      if (this.has(root)) continue;
      if (typeof cause === "string") {
        this.#saved.aside.set(root, { message: cause, time });
        this.#log.info("reload", `Table ${this.#labelOf(root)} is loaded again, because ${cause}`);
      } else this.#noteFault(root, cause, time);
    }
    return this.#saved.save();
  }

  /** Sets a table aside until the stream is at `lsn`. An earlier load would only be set aside again. */
  addUntil(root: number, reason: string, lsn: Lsn): Promise<void> {
    this.#earliestLsns.set(root, lsn);
    return this.add([[root, reason]]);
  }

  /** Ends a table's wait after a fault. */
  hasten(root: number): void {
    this.#faults.delete(root);
  }

  /** Notes that a table may lack an update of a row, which a later change before `lsn` will make up for. */
  noteStale(root: number, lsn: Lsn): Promise<void> {
    this.#saved.stale.set(root, formatLsn(lsn));
    return this.#saved.save();
  }

  /** The roots that may still have such a row, now that the stream is at `lsn`. */
  staleAt(lsn: Lsn): number[] {
    const { stale } = this.#saved;
    for (const [root, until] of stale) if (parseLsn(until)! <= lsn) stale.delete(root);
    return [...stale.keys()];
  }

  /** Lets a table's changes through again. The file may say otherwise until its next write. */
  remove(root: number): void {
    this.#saved.aside.delete(root);
    this.#earliestLsns.delete(root);
  }

  #noteFault(root: number, error: WalsieveError, time: string): void {
    const now = clock.now();
    const last = this.#faults.get(root);
    const repeats = last && now < last.retryAt + FORGIVEN_MILLISECONDS ? last.repeats + 1 : 0;
    const delay = repeats &&
      Math.min(MAX_DELAY_MILLISECONDS, FIRST_DELAY_MILLISECONDS * 2 ** (repeats - 1));
    const { code, message, remedy } = error;
    this.#faults.set(root, { error, time, repeats, retryAt: now + delay });
    this.#saved.aside.set(root, { code, message, time });
    const next = repeats ? `in ${delay / 1000} s. ${remedy}` : "now";
    this.#log.warn({
      code: "TABLE_SET_ASIDE",
      message: `Table ${this.#labelOf(root)} is set aside, and the others go on. ${code}: ` +
        `${message}. It is loaded again ${next}`,
    });
  }
}

// Plans a change to ClickHouse's tables, checks it, and has the journal make it.

import type { WarningHandler } from "../../base/errors.ts";
import type { Database } from "./database.ts";
import type { Journal, TargetChanges } from "./journal.ts";
import { keyOfSource } from "./journal_entries.ts";
import type { AsideTables } from "./load/aside.ts";
import { LoadPlanner } from "./load_planner.ts";
import type { PlanContext } from "./name_plan.ts";
import { TableFault } from "./plan.ts";
import { checkAdditions, checkNames, movesOf } from "./plan_checks.ts";
import { ruleWarnings } from "./rules/checks.ts";
import type { Target } from "./target.ts";
import type { Lsn } from "../../wal/lsn.ts";

export interface ChangerOptions extends PlanContext {
  readonly database: Database;
  readonly journal: Journal;
  /** Absent if there is no server to load from. Any table's fault then stops the run. */
  readonly aside?: AsideTables;
  /** Resolves when all rows so far have been acknowledged, and no load writes to what is to change. */
  readonly flush: (changes: TargetChanges) => Promise<void>;
  readonly onWarning: WarningHandler;
}

/** It may be called several times, each with a new planner. */
type Planning = (planner: LoadPlanner) => void;

export class TableChanger {
  /** Where the stream is: at the commit that is being applied, or between two. */
  lsn: Lsn = 0n;
  /** While this is set, a view that cannot be repaired gets a warning and stops nothing. */
  isStarting = true;
  readonly #options: ChangerOptions;

  constructor(options: ChangerOptions) {
    this.#options = options;
  }

  /** A table that cannot be changed as planned is set aside, and the rest is planned again without it. */
  async change(position: bigint, planning: Planning): Promise<LoadPlanner> {
    const { aside } = this.#options;
    for (;;) {
      try {
        return await this.#attempt(position, planning);
      } catch (error) {
        if (!(error instanceof TableFault)) throw error;
        if (!aside || aside.has(error.root)) throw error.cause;
        await aside.add([[error.root, error.cause]]);
      }
    }
  }

  /** Stops following the tables that have been set aside, as any other change would too. */
  async changeAside(position: bigint): Promise<void> {
    const { aside, journal } = this.#options;
    const isDue = aside?.reasons.keys().some((root) => journal.targets.has(keyOfSource(root)));
    if (isDue) await this.change(position, () => {});
  }

  /** For a new stream that takes over an earlier one's tables. */
  async rewind(planning: Planning): Promise<void> {
    const { changes, steps } = this.#plan(planning);
    await this.#options.journal.rewind(changes, steps);
  }

  #plan(planning: Planning, needRebuild: ReadonlySet<number> = new Set()): LoadPlanner {
    const { journal, aside } = this.#options;
    const planner = new LoadPlanner(this.#options, journal.targets, this.lsn, needRebuild);
    if (aside?.reasons.size) planner.withdrawAside();
    planning(planner);
    return planner;
  }

  /** The roots whose rows the plan gives another order, in which an outdated one would never be replaced. */
  #reorderedWhileStale(planner: LoadPlanner): number[] {
    const { aside, journal } = this.#options;
    const orderOf = ({ key, placement }: Target): string => JSON.stringify([key, placement]);
    return (aside?.staleAt(this.lsn) ?? []).filter((root) => {
      const old = journal.targets.get(keyOfSource(root));
      return old && !old.isByTid && !aside!.has(root) &&
        Object.keys(old.sources).some((oid) =>
          orderOf(planner.holderOf(Number(oid)) ?? old) !== orderOf(old)
        );
    });
  }

  async #attempt(position: bigint, planning: Planning): Promise<LoadPlanner> {
    const { database, journal, layouts, aside, flush, onWarning } = this.#options;
    let planner = this.#plan(planning);
    if (planner.isEmpty) return planner;
    const asideCount = aside?.reasons.size;
    await flush(planner.changes);
    // ClickHouse has refused some of those rows.
    if (aside?.reasons.size !== asideCount) return await this.#attempt(position, planning);
    if (await layouts.probes.run(database)) return await this.#attempt(position, planning);
    const reordered = this.#reorderedWhileStale(planner);
    if (reordered.length > 0) {
      await aside!.add(
        reordered.map((root) => [root, "its key has changed while it lacked an update"]),
      );
      return await this.#attempt(position, planning);
    }
    const needRebuild = await checkAdditions(database, journal.targets, planner);
    if (needRebuild.size > 0) {
      planner = this.#plan(planning, needRebuild);
      await flush(planner.changes);
    }
    await checkNames(database, journal.targets, planner);
    for (const warning of planner.warnings) onWarning(warning);
    for (const [key, target] of planner.changes) {
      if (target) ruleWarnings(target, journal.targets.get(key)).forEach(onWarning);
    }
    if (planner.reasons.size > 0) await aside!.add(planner.reasons);
    const { steps, changes, claimed, published } = planner;
    const moves = movesOf(journal.targets, planner);
    const isReplacing = steps.some((step) => typeof step !== "string");
    if (moves.length > 0 || claimed.size > 0 || isReplacing) {
      steps.push({ kind: "views", moves, brokenViews: database.views.broken });
    }
    for (const table of published) steps.push({ kind: "feed", table });
    await journal.apply(position, changes, steps, this.isStarting || published.length > 0);
    return planner;
  }
}

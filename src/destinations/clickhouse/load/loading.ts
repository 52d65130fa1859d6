// Joins all that a destination has only in a run with a server or a backup: loads, the tables that are set
// aside, and rows that are read again.

import type { WalsieveError } from "../../../base/errors.ts";
import type { TableShape } from "../../../catalog/shape.ts";
import type { Texts } from "../../../decode/change_batch.ts";
import type { BackupOptions } from "../../../run/backup_tables.ts";
import type { Progress } from "../../../run/cursor.ts";
import type { OwnLoads } from "../../../run/destination.ts";
import { SAVED_LOAD } from "../../../run/saved_changes.ts";
import { type Run, stateOf } from "../../../run/stage.ts";
import { PAGE_BYTES } from "../../../wal/page.ts";
import { keepsChunks } from "../chunks/events.ts";
import type { ChunkStage } from "../chunks/stage.ts";
import type { Database } from "../database.ts";
import type { Journal } from "../journal.ts";
import { keyOfSource } from "../journal_entries.ts";
import type { LoadPolicy } from "../name_plan.ts";
import { SAVED_TABLES } from "../saved.ts";
import type { Schema } from "../schema.ts";
import { labelOf, rootOf } from "../target.ts";
import { AsideTables, type Faults } from "./aside.ts";
import { BackupRanges } from "./backup_ranges.ts";
import { rootsLeftIncomplete } from "./earlier_state.ts";
import { JobLimit } from "./job_limit.ts";
import { Loads } from "./loads.ts";
import { Refetcher } from "./refetch.ts";
import { SavedLoads } from "./saved_loads.ts";

export interface LoadOptions {
  /** What the user has said, if anything. */
  readonly initialLoad: boolean | undefined;
  /** The server to read ranges from, if not the source. */
  readonly conninfo: string | undefined;
  readonly backup: BackupOptions | undefined;
  readonly jobCount: number;
  readonly rangeBytes: number;
  readonly faults: Faults;
  readonly chunks: ChunkStage | undefined;
}

interface Parts {
  readonly database: Database;
  readonly journal: Journal;
  readonly schema: Schema;
  readonly texts: Texts;
}

/** Whether the tables that a run finds chosen are loaded: as the user says, or else as before. */
export function loadsAtFirst(
  progress: Progress | undefined,
  initialLoad: boolean | undefined,
): boolean {
  const saved = SAVED_TABLES.in(progress);
  return initialLoad ??
    (!saved || (saved.isInitial ?? SAVED_LOAD.in(progress)?.copiesRows ?? false));
}

/** It is made first, since the schema and the journal need it, and then gets those by {@link connect}. */
export class Loading implements OwnLoads, LoadPolicy {
  readonly isInitial: boolean;
  readonly aside: AsideTables;
  loads!: Loads;
  /** Absent in a run with no server. */
  refetcher: Refetcher | undefined;
  readonly #run: Run;
  readonly #options: LoadOptions;
  readonly #saved: SavedLoads;
  #parts!: Parts;
  #isOpen: (xid: number) => boolean = () => false;

  constructor(run: Run, options: LoadOptions) {
    const { progress, mirror, log } = run;
    const saved = SAVED_TABLES.in(progress);
    this.isInitial = loadsAtFirst(progress, options.initialLoad);
    this.#run = run;
    this.#options = options;
    this.#saved = new SavedLoads(stateOf(run).path, mirror.database!, saved !== undefined);
    this.aside = new AsideTables(this.#saved, options.faults, log, (root) => this.#labelOf(root));
  }

  get isBusy(): boolean {
    return this.loads.isBusy;
  }

  get fault(): WalsieveError | undefined {
    return this.loads.fault;
  }

  connect(parts: Parts): void {
    const run = this.#run;
    const { database, texts, schema: { tables } } = this.#parts = parts;
    const { conninfo, backup, jobCount, rangeBytes, chunks } = this.#options;
    const { mirror, log } = run;
    const timeline = (): number | undefined => run.source.history.timelines.at(-1)?.timeline;
    const { server } = run.source;
    const source = server && { conninfo: server.conninfo, mirror, log, timeline };
    this.refetcher = source && new Refetcher(source, database, texts, run.halted);
    this.loads = new Loads({
      ...parts,
      run,
      saved: this.#saved,
      aside: this.aside,
      backup: backup && new BackupRanges(run, backup),
      source: source && { ...source, conninfo: conninfo ?? source.conninfo },
      jobCount,
      jobLimit: JobLimit.of(run, jobCount),
      rangeBlocks: rangeBytes / PAGE_BYTES,
      seeder: chunks?.seeder,
      isOpen: (xid) => this.#isOpen(xid),
    });
    if (!chunks) return;
    const shapeOf = (oid: number): TableShape | undefined => tables.committed.get(oid);
    const demand = (oid: number, reason: string): void => {
      const shape = shapeOf(oid);
      if (shape) this.loads.demand(rootOf(shape).oid, reason);
    };
    chunks.owners = { shapeOf, demand };
  }

  /** Follows the start of the schema. */
  async start(): Promise<void> {
    const { targets } = this.#parts.journal;
    const roots = rootsLeftIncomplete(this.#run.progress, targets.values(), this.isInitial);
    if (roots.length > 0) await this.aside.add(roots.map((root) => [root, "it may lack rows"]));
    await this.loads.start();
  }

  maintain(isOpen: (xid: number) => boolean): Promise<void> {
    this.#isOpen = isOpen;
    return this.loads.maintain();
  }

  /** A partition may be kept with others that have another key. */
  needsTids({ ancestors, identityColumns }: TableShape): boolean {
    return ancestors.length > 0 || identityColumns.length === 0;
  }

  needsSeed(table: TableShape): boolean {
    return this.#options.chunks !== undefined && table.toast !== 0 && keepsChunks(table);
  }

  isAside(root: number): boolean {
    return this.aside.has(root);
  }

  setAside(roots: readonly number[], cause: WalsieveError | string): Promise<void> {
    return this.aside.add(roots.map((root) => [root, cause]));
  }

  async close(): Promise<void> {
    await Promise.all([this.loads.close(), this.refetcher?.close()]);
  }

  #labelOf(root: number): string {
    const { schema, journal } = this.#parts;
    const [shape] = schema.tables.finalsUnder(root);
    if (shape) return labelOf(shape, rootOf(shape));
    return journal.targets.get(keyOfSource(root))?.name ?? `${root}`;
  }
}

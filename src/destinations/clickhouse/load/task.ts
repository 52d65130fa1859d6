// The load of one table with storage: which of its ranges are left, and why it waits if it does.

import { clock } from "../../../base/clock.ts";
import { WalsieveError } from "../../../base/errors.ts";
import { backoff } from "../../../base/retry.ts";
import type { TableShape } from "../../../catalog/shape.ts";
import { BlockRanges } from "../../../load/block_ranges.ts";
import type { KnownTable } from "../../../load/locked_tables.ts";
import { isPassing, NotYet } from "../../../load/range_session.ts";
import { Barrier } from "../../../load/visibility.ts";
import { formatLsn, type Lsn, parseLsn } from "../../../wal/lsn.ts";
import type { Source, Target } from "../target.ts";
import type { SavedTask } from "./saved_loads.ts";

export type LoadMark = NonNullable<Source["load"]>;

/** A fault that usually passes counts as lasting when it has come this many times in a row. */
const MAX_PASSING_FAULTS = 8;
const WAITS = { firstMilliseconds: 50, maxMilliseconds: 2000 };
const RETRIES = { firstMilliseconds: 5000, maxMilliseconds: 300_000 };

export class Task implements KnownTable {
  readonly barrier: Barrier;
  /** Those of its TOAST table, and then its own. */
  readonly chunks: BlockRanges;
  readonly rows: BlockRanges;
  /** The next three are set at each checkpoint. */
  shape!: TableShape;
  file!: number;
  target!: Target;
  rowCount: number;
  estimatedRows = 0;
  /** No range has a commit from beyond this, so the table is whole once the stream is there. */
  endLsn: Lsn;
  /** Set while it must get no job: its target is changing, or a job is measuring it. */
  isHeld = false;
  isMeasuring = false;
  /** How many of its jobs have failed in a row. */
  failures = 0;
  retryAt = 0;
  /** Why the last of those failed. */
  error: WalsieveError | NotYet | undefined;
  errorTime = "";

  /** @param readLsn Where the stream is. */
  constructor(readonly oid: number, readonly mark: LoadMark, readLsn: Lsn, saved?: SavedTask) {
    const own = saved?.id === mark.id ? saved : undefined;
    this.barrier = new Barrier(oid, readLsn);
    this.chunks = new BlockRanges(own?.chunks);
    this.rows = new BlockRanges(own?.rows);
    this.rowCount = own?.rowCount ?? 0;
    this.endLsn = own ? parseLsn(own.endLsn)! : 0n;
  }

  get saved(): SavedTask {
    const { mark: { id }, chunks, rows, rowCount } = this;
    return { id, chunks: chunks.done, rows: rows.done, rowCount, endLsn: formatLsn(this.endLsn) };
  }

  get isCopied(): boolean {
    return this.chunks.isComplete && this.rows.isComplete;
  }

  /** How many blocks wait for a job. */
  get leftCount(): number {
    return this.chunks.leftCount + this.rows.leftCount;
  }

  /** Whether a job could do anything for it, once its {@link retryAt} has come. */
  get hasWork(): boolean {
    return !this.isHeld && !this.isMeasuring && (!this.rows.isMeasured || this.leftCount > 0);
  }

  /** The fault that keeps it from going on, unless waiting is likely to be enough. */
  get fault(): WalsieveError | undefined {
    const { error } = this;
    if (!(error instanceof WalsieveError)) return undefined;
    return isPassing(error) && this.failures < MAX_PASSING_FAULTS ? undefined : error;
  }

  fail(error: WalsieveError | NotYet): void {
    const isAlike = this.error instanceof NotYet === error instanceof NotYet;
    this.failures = isAlike ? this.failures + 1 : 1;
    this.error = error;
    this.errorTime = new Date().toJSON();
    this.retryAt = clock.now() + backoff(this.failures, this.fault ? RETRIES : WAITS);
  }

  succeed(): void {
    this.failures = this.retryAt = 0;
    this.error = undefined;
  }
}

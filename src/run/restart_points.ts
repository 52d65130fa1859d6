// Chooses the places from which a later run can read the WAL again.
//
// Open transactions' changes are not saved: a run finds them again in the WAL. So the mirror is saved
// now and then as a candidate, which becomes the restart point once the transactions have ended that
// had chosen changes by then.

import { clock } from "../base/clock.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { RestartPoint } from "./cursor.ts";
import type { Hold } from "./stage.ts";
import type { StateFolder } from "./state_folder.ts";

const MIN_GAP_MILLISECONDS = 2000;
/** A large mirror is saved less often, so that it takes no more than this share of the time. */
const MAX_TIME_SHARE = 1 / 50;
/** Older points are thinned out by powers of four, and the oldest is 256 to 1,024 points back. */
const TOP_LEVEL = 5;

interface Candidate extends Hold {
  readonly lsn: Lsn;
}

export class RestartPoints {
  /** Newest first. */
  points: RestartPoint[];
  /** Resolves when the mirrors of all these are durable. */
  saved: Promise<void> = Promise.resolve();
  readonly #state: StateFolder;
  #candidate: Candidate | undefined;
  #dueAt = 0;

  constructor(state: StateFolder, points: RestartPoint[]) {
    this.#state = state;
    this.points = points;
  }

  /** The mirrors that a cursor may yet name. */
  get needed(): Lsn[] {
    return [...this.points, ...this.#candidate ? [this.#candidate] : []].map(({ lsn }) => lsn);
  }

  /**
   * Makes the candidate the newest point if it has become free, and saves a new candidate if one is
   * due. To be called between batches, for a cursor that will say `doneLsn`.
   *
   * @param lsn The mirror has taken all the WAL before this, and no more.
   * @param hold Is asked only if `lsn` is to be a candidate.
   * @param isLast Whether this is the run's last checkpoint, at which a candidate must be free at once.
   */
  advance(
    mirror: Mirror,
    lsn: Lsn,
    doneLsn: Lsn,
    hold: () => Hold,
    isLast: boolean,
  ): void {
    this.#promote(doneLsn);
    const start = clock.now();
    const isDue = isLast || (!this.#candidate && start >= this.#dueAt);
    if (!isDue || lsn <= this.points[0].lsn) return;
    const { isFree, open, redoLsn } = hold();
    if (isLast && !isFree()) return;
    // The mirror's own position stops at its last record, short of a segment's padding.
    mirror.lsn = lsn;
    this.saved = Promise.all([this.saved, this.#state.saveMirror(mirror)]).then(() => {});
    this.saved.catch(() => {});
    this.#candidate = { lsn, isFree, open, redoLsn };
    const cost = clock.now() - start;
    this.#dueAt = start + Math.max(MIN_GAP_MILLISECONDS, cost / MAX_TIME_SHARE);
    this.#promote(doneLsn);
  }

  #promote(safeLsn: Lsn): void {
    if (!this.#candidate?.isFree()) return;
    const serial = this.points[0].serial + 1;
    const older = this.points.filter((point) => levelOf(point.serial) !== levelOf(serial));
    const { lsn, open, redoLsn } = this.#candidate;
    this.points = [{ lsn, safeLsn, redoLsn, serial, open }, ...older];
    this.#candidate = undefined;
  }
}

/** How many times four divides a serial, up to the top level. Each level keeps only its newest point. */
function levelOf(serial: number): number {
  let level = 0;
  while (level < TOP_LEVEL && serial % 4 ** (level + 1) === 0) level++;
  return level;
}

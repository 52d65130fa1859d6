// Chooses the places from which a later run can read the WAL again.
//
// Open transactions are not saved: a run finds their changes again in the WAL. So the mirror is saved
// now and then as a candidate, which becomes the restart point once all that was open then has ended.

import type { Mirror } from "../catalog/mirror.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { RestartPoint } from "./cursor.ts";
import type { StateFolder } from "./state_folder.ts";

const MIN_GAP_MILLISECONDS = 2000;
/** A large mirror is saved less often, so that it takes no more than this share of the time. */
const MAX_TIME_SHARE = 1 / 50;
/** Older points are thinned out by powers of four, and the oldest is 256 to 1,024 points back. */
const TOP_LEVEL = 5;

interface Candidate {
  readonly lsn: Lsn;
  readonly isFree: () => boolean;
}

export class RestartPoints {
  /** Newest first. */
  points: readonly RestartPoint[];
  /** Resolves when the mirrors of all these are durable. */
  saved: Promise<void> = Promise.resolve();
  readonly #state: StateFolder;
  #candidate: Candidate | undefined;
  #dueAt = 0;

  constructor(state: StateFolder, points: readonly RestartPoint[]) {
    this.#state = state;
    this.points = points;
  }

  /** The mirrors that a cursor may yet name. */
  get needed(): Lsn[] {
    return [...this.points, ...this.#candidate ? [this.#candidate] : []].map(({ lsn }) => lsn);
  }

  /**
   * To be called between batches, for a cursor that will say `doneLsn`.
   *
   * @param lsn The mirror has taken all the WAL before this, and no more.
   * @param hold Makes a test of whether a restart from `lsn` has become safe.
   * @param isLast There will be no later chance.
   */
  advance(
    mirror: Mirror,
    lsn: Lsn,
    doneLsn: Lsn,
    hold: () => () => boolean,
    isLast: boolean,
  ): void {
    this.#promote(doneLsn);
    const start = performance.now();
    if (lsn <= this.points[0].lsn || (!isLast && (this.#candidate || start < this.#dueAt))) return;
    const isFree = hold();
    if (isLast && !isFree()) return;
    // The mirror's own position stops at its last record, short of a segment's padding.
    mirror.lsn = lsn;
    this.saved = Promise.all([this.saved, this.#state.saveMirror(mirror)]).then(() => {});
    this.saved.catch(() => {});
    this.#candidate = { lsn, isFree };
    const cost = performance.now() - start;
    this.#dueAt = start + Math.max(MIN_GAP_MILLISECONDS, cost / MAX_TIME_SHARE);
    this.#promote(doneLsn);
  }

  #promote(safeLsn: Lsn): void {
    if (!this.#candidate?.isFree()) return;
    const serial = this.points[0].serial + 1;
    const older = this.points.filter((point) => levelOf(point.serial) !== levelOf(serial));
    this.points = [{ lsn: this.#candidate.lsn, safeLsn, serial }, ...older];
    this.#candidate = undefined;
  }
}

/** One point of each level is kept. */
function levelOf(serial: number): number {
  let level = 0;
  while (level < TOP_LEVEL && serial % 4 ** (level + 1) === 0) level++;
  return level;
}

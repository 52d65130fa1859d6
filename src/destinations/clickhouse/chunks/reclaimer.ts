// Removes the chunks that died before a horizon. A tombstone goes only after what it marks, so a step
// that is cut short is simply done again.

import type { Lsn } from "../../../wal/lsn.ts";
import type { ChunkCounts } from "./counts.ts";
import type { ChunkTables } from "./tables.ts";

/** These bound the server's memory for a step, and the length of its statements. */
const STEP_TOMBSTONES = 500_000;
const STEP_RELATIONS = 100;
const KEY = "relation, value_id, commit_lsn, lsn, sequence";
const TID = "relation, file, block, line";

export class Reclaimer {
  readonly #tables: ChunkTables;
  readonly #counts: ChunkCounts;
  readonly #stepTombstones: number;

  constructor(tables: ChunkTables, counts: ChunkCounts, stepTombstones = STEP_TOMBSTONES) {
    this.#tables = tables;
    this.#counts = counts;
    this.#stepTombstones = stepTombstones;
  }

  /** No commit before `horizonLsn` may ever be decoded again, or be taken back. */
  async reclaim(horizonLsn: Lsn): Promise<void> {
    while (await this.#clearRelations(horizonLsn));
    while (await this.#removeChunks(horizonLsn));
  }

  /** Returns whether there may be more. */
  async #clearRelations(horizonLsn: Lsn): Promise<boolean> {
    const { client, tombstones } = this.#tables;
    // As numbers in JSON, large LSNs would be rounded.
    const marks = await client.rows(
      `SELECT relation, toString(commit_lsn), toString(lsn) FROM ${tombstones}
      WHERE line = 0 AND commit_lsn < ${horizonLsn}
      ORDER BY commit_lsn DESC, lsn DESC LIMIT 1 BY relation LIMIT ${STEP_RELATIONS}`,
    );
    if (marks.length === 0) return false;
    const before = (comparison: string): string =>
      marks.map(([relation, commitLsn, lsn]) =>
        `(relation = ${relation} AND (commit_lsn, lsn) ${comparison} (${commitLsn}, ${lsn}))`
      ).join(" OR ");
    // Births are compared with `<`: the first value that a rewrite copies has its tombstone's LSN.
    await this.#remove(before("<"), before("<="));
    this.#counts.reclaimed_tombstones += marks.length;
    return marks.length === STEP_RELATIONS;
  }

  async #removeChunks(horizonLsn: Lsn): Promise<boolean> {
    const { client, chunks, tombstones } = this.#tables;
    const [[count, commitLsn, lsn]] = await client.rows(
      `SELECT count(), toString(max(commit_lsn)), toString(argMax(lsn, (commit_lsn, lsn))) FROM (
        SELECT commit_lsn, lsn FROM ${tombstones} WHERE line != 0 AND commit_lsn < ${horizonLsn}
        ORDER BY commit_lsn, lsn LIMIT ${this.#stepTombstones})`,
    );
    if (Number(count) === 0) return false;
    const inStep = `line != 0 AND (commit_lsn, lsn) <= (${commitLsn}, ${lsn})`;
    // A TID is used again after a vacuum, so a tombstone is only for the births before it.
    await this.#remove(
      `(${KEY}) IN (SELECT ${KEY} FROM ${chunks} AS births JOIN (
          SELECT ${TID}, max((commit_lsn, lsn)) AS death FROM ${tombstones} WHERE ${inStep} GROUP BY ${TID}
        ) AS deaths USING (${TID}) WHERE (commit_lsn, lsn) < death)`,
      inStep,
    );
    this.#counts.reclaimed_tombstones += Number(count);
    return Number(count) === this.#stepTombstones;
  }

  async #remove(deadChunks: string, spentTombstones: string): Promise<void> {
    const tables = this.#tables;
    const options = { queryId: `walsieve-reclaim-${tables.store}` };
    await tables.delete(tables.chunks, deadChunks, options);
    await tables.delete(tables.tombstones, spentTombstones, options);
  }
}

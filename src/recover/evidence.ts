// What a recovery starts from: WAL in files, and a catalog from before the commits in question.

import type { PlanOptions } from "../archive/plan.ts";
import type { RunOptions } from "../archive/run_reader.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { CommitRange } from "../decode/decode_options.ts";

/** Which WAL to read, and how. It is what `src/commands` calls `InputOptions`. */
export interface EvidenceInput extends Omit<RunOptions, "holdsBack"> {
  inputs: readonly string[];
  siblings?: boolean;
  timeline?: number;
  bounds?: PlanOptions["bounds"];
}

export interface Evidence {
  /** The WAL, as files. */
  readonly input: EvidenceInput;
  /** With shapes, as of a point before the range, or as early as the WAL allows. */
  readonly catalog: Mirror;
  /** The database's OID, or the name or OID of one that the WAL may go on to create. */
  readonly database: number | string;
  readonly range: CommitRange;
  /** Whether the catalog was taken back from a later point. */
  readonly isRewound?: boolean;
  /** Whether the input ends with the newest WAL of a primary, so that no later commit exists yet. */
  readonly isUpToNow?: boolean;
  /** Gives the source's catalog as it is now. It is set only if a gap parts the input from now. */
  readonly today?: () => Promise<Mirror>;
}

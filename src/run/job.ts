// What a daemon is given: an upstream that has the WAL, and a job that says what becomes of it.

import type { Mirror } from "../catalog/mirror.ts";
import type { Needs } from "../pg/preflight.ts";
import type { Source } from "../sources/source.ts";
import type { Cursor, Outputs, Progress, RestartPoint } from "./cursor.ts";
import type { Run } from "./stage.ts";
import type { StateFolder } from "./state_folder.ts";

export type ServerChecks = NonNullable<Needs["checks"]>;

/** The first four methods serve only to set a state up, and are called in this order. */
export interface Job {
  readonly command: Cursor["command"];
  readonly fixed: Cursor["fixed"];
  /** Whether it decodes rows. */
  readonly decodesRows: boolean;
  /** Whether its outputs can be thrown away and made again if the source's history forks. */
  readonly isDisposable?: boolean;
  /** Refuses what it can before anything is asked of the source, such as a destination that is down. */
  beginSetUp?(state: StateFolder, signal: AbortSignal): Promise<void>;
  /** What the preflight should try on a server, so that one error can list every problem. */
  serverChecks?(state: StateFolder): ServerChecks | Promise<ServerChecks>;
  /** Refuses a source by its catalogs, while the set-up can still be undone. */
  checkCatalog?(mirror: Mirror): void | Promise<void>;
  /** What the first cursor keeps for it. */
  firstOutputs?(mirror: Mirror): Outputs | undefined;
  /** Chooses the restart point to read from. The default is the newest. */
  startPoint?(progress: Progress): RestartPoint;
  /** Adds the run's stages. */
  open(run: Run): Promise<void>;
}

/** Where a state's WAL comes from, from one run to the next. */
export interface Upstream {
  readonly kind: Cursor["sourceKind"];
  /** For the cursor and the status. It has no password. */
  readonly name: string;
  /** Says how the state differs from what this run was given, if it does. */
  misfit(cursor: Cursor, job: Job): Promise<Misfit | undefined>;
  /** Takes a state that has no progress to its first restart point. */
  setUp(state: StateFolder, job: Job): Promise<void>;
  /** The state's first run has failed before it was ready. */
  undoSetUp?(state: StateFolder, error: unknown): Promise<void>;
  /** The source for one run, which starts with this mirror. */
  sourceFor(state: StateFolder, mirror: Mirror): Source;
}

export interface Misfit {
  /** Completes "This state was made". */
  readonly madeFor: string;
  readonly remedy: string;
}

// What a daemon is made of: a job, which opens the stages that take the WAL.

import type { History } from "../archive/timelines.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { WarningHandler } from "../base/errors.ts";
import type { ClassifierOptions } from "../classify/classifier.ts";
import type { ClassifiedBatch } from "../classify/classified_batch.ts";
import type { LoadLimits } from "../load/watchdog.ts";
import type { Needs } from "../pg/preflight.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { Cursor, DaemonName, Outputs, Progress, RestartPoint } from "./cursor.ts";
import type { StateFolder } from "./state_folder.ts";
import type { Status } from "./status.ts";

export interface Log {
  /** `event` is a stable name for what happened. */
  readonly info: (event: string, message: string) => void;
  readonly warn: WarningHandler;
  readonly progress?: (done: number, total: number) => void;
}

export interface DaemonOptions {
  readonly conninfo: string;
  /** Without one, nothing outlasts the run. */
  readonly stateDir?: string;
  /** A slot's name, or false for none. The default is that of the state, or else a new one. */
  readonly slot?: string | false;
  readonly archive?: string;
  /** Stop after the commits that start at or before this. */
  readonly endLsn?: Lsn | "now";
  readonly log: Log;
  /** Asks it to finish what it has in hand, save the cursor and return. */
  readonly signal: AbortSignal;
}

export interface Job {
  readonly command: DaemonName;
  readonly fixed: Cursor["fixed"];
  readonly needs: Pick<Needs, "isLogical" | "senders">;
  /** Tries the destination, before a first run has asked anything of the source. */
  reach?(signal: AbortSignal): Promise<void>;
  /** What else the preflight should try. */
  checks?(state: StateFolder): Needs["checks"] | Promise<Needs["checks"]>;
  /** Whether its outputs can be thrown away and made again if the source's history forks. */
  readonly isDisposable?: boolean;
  /** Gives the first mirror, if that is not to be taken from the source. */
  readonly loadCatalog?: () => Promise<Mirror>;
  /** Refuses a source by its catalogs, while a first run can still be undone. */
  vet?(mirror: Mirror): void | Promise<void>;
  /** Chooses the restart point to read from. The default is the newest. */
  startPoint?(progress: Progress): RestartPoint;
  /** Adds each stage as it opens it, so that all are closed if a later one fails. */
  open(flow: Flow, add: (stage: Stage) => void): Promise<void>;
}

/** What a stage sees of the run that it is in. */
export interface Flow {
  readonly options: DaemonOptions;
  readonly state: StateFolder;
  /** As the run found it. */
  readonly progress: Progress;
  readonly mirror: Mirror;
  /** The end of the last batch that all stages have taken. */
  readonly readLsn: Lsn;
  readonly serverLsn: Lsn;
  readonly history: History;
  /** Aborts when the run is ending, for whatever reason. */
  readonly halted: AbortSignal;
  /** Whether the end position has been reached, so that only the last checkpoints remain. */
  readonly isAtEnd: boolean;
  /** What a load may do to the source. They outlast the run, since a load that gives way ends it. */
  readonly loadLimits: LoadLimits;
  /** Says that long work is going well, and is no stall, where no count in the status shows that. */
  noteProgress(): void;
  /** Asks for a checkpoint soon. */
  wake(): void;
  /** For a stage that is taking a batch: saves a cursor that stops just short of one of its commits. */
  checkpointBefore(batch: ClassifiedBatch, commitLsn: Lsn): Promise<void>;
}

/** The run was asked to stop in the middle of work that the next run will do again. */
export class Halted extends Error {}

/** When a checkpoint is taken. */
export interface Occasion {
  /** What the cursor will say is done. */
  readonly doneLsn: Lsn;
  /** `commit` is in the middle of a batch, just before a commit. `last` ends the run. */
  readonly kind: "usual" | "commit" | "last";
}

/** A stage's part in a checkpoint. */
export interface Settlement {
  readonly outputs: Outputs;
  /** Makes those outputs durable. The stage may take more WAL meanwhile. */
  readonly sync?: () => Promise<void>;
  /** It may not: the cursor must be saved first. */
  readonly isExclusive?: boolean;
}

/** Takes classified WAL to an output. Calls of `take` and `settle` never overlap. */
export interface Stage {
  /** Where it needs the WAL from, if that is before the restart point. */
  readonly startLsn?: Lsn;
  readonly classifying?: Pick<
    ClassifierOptions,
    "database" | "keepToast" | "toleratesLoss" | "wantsDefinitions"
  >;
  /** How long the cursor may lag, if the usual second is too long. */
  readonly checkpointMilliseconds?: number;
  /** It has no sockets of its own to answer, so the reader may block the thread for a moment. */
  readonly mayBlock?: boolean;
  readonly isReady: boolean;
  /** Whether the run may end. A first run goes past its end position until it is ready. */
  readonly isSetUp?: boolean;
  /** Rejects if work in the background fails. */
  readonly failed?: Promise<never>;
  take(batch: ClassifiedBatch): Promise<void> | undefined;
  /** Makes a test of whether it can do without the WAL before the present position. */
  hold?(): () => boolean;
  /** What to save with a restart point at the present position. */
  openStates?(): RestartPoint["open"];
  settle(occasion: Occasion): Settlement | Promise<Settlement>;
  /**
   * Long work that is due, if any is. It starts once a usual checkpoint is durable, and no WAL is read
   * until the next one is. It throws {@link Halted} if it gives up because the run is ending.
   */
  chore?(): (() => Promise<void>) | undefined;
  /** The cursor has been saved. */
  saved?(progress: Progress): void | Promise<void>;
  /** Whether it has put out anything from `lsn` on, of a timeline before this one. */
  hasDelivered(lsn: Lsn, timeline: number): boolean | Promise<boolean>;
  describe(): Partial<Status>;
  close(): void | Promise<void>;
}

// What the driver asks of the stages that take a run's WAL, and what they may ask of it.

import { assert, type Log } from "../base/errors.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { Classifier, ClassifierOptions } from "../classify/classifier.ts";
import type { KeptFiles } from "../classify/kept_files.ts";
import type { ClassifiedBatch } from "../classify/classified_batch.ts";
import type { Server, Source } from "../sources/source.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { Outputs, Progress, RestartPoint } from "./cursor.ts";
import type { StateFolder } from "./state_folder.ts";

/** Takes classified WAL to an output. Calls of `write` and `prepare` never overlap. */
export interface Stage {
  /** Read once, after all stages have been opened. */
  readonly needs?: StageNeeds;
  /** The default is `ready`. */
  readonly readiness?: Readiness;
  /** The batch is valid until a promise that this returns has settled. */
  write?(batch: ClassifiedBatch): Promise<void> | undefined;
  /** The first step of a checkpoint. The result has the other steps. */
  prepare(checkpoint: Checkpoint): Prepared | Promise<Prepared>;
  /** Whether any output has left that comes from `lsn` or later, on a timeline before `timeline`. */
  hasDelivered?(lsn: Lsn, timeline: number): boolean | Promise<boolean>;
  describe?(): StageReport;
  close?(): void | Promise<void>;
}

/**
 * A run goes on past its end position while any stage is `setting up` or `loading`. The log says that
 * walsieve is ready once no stage is `starting` either.
 */
export type Readiness = "setting up" | "loading" | "starting" | "ready";

export interface StageNeeds
  extends Pick<ClassifierOptions, "database" | "databases" | "wantsDefinitions" | "onFile"> {
  /** Where it needs the WAL from, if that is before the restart point. */
  readonly startLsn?: Lsn;
  /** If it goes by the routes for a standby: which files the standby gets. */
  readonly kept?: KeptFiles;
  /** Whether it can go on when pages that the standby needs prove to have been dropped. */
  readonly toleratesLoss?: boolean;
  /** How often it needs a checkpoint, if once a second is too seldom. */
  readonly checkpointMilliseconds?: number;
}

export interface Checkpoint {
  /** The cursor will say that the output of the WAL before this is durable. */
  readonly doneLsn: Lsn;
  readonly reason: CheckpointReason;
}

/** `commit` is in the middle of a batch, just before a commit. `last` ends the run. */
export type CheckpointReason = "periodic" | "commit" | "last";

/** A stage's part in one checkpoint. The driver uses the members in this order. */
export interface Prepared {
  /** What the cursor is to keep for the stage. */
  readonly outputs?: Outputs;
  /** Is asked if the present position is to become a restart point. */
  hold?(): Hold;
  /** Makes the output durable. The cursor is saved after that. */
  sync?(): Promise<void>;
  /** Without this, the stage is given more WAL while `sync` runs and the cursor is saved. */
  readonly isExclusive?: boolean;
  /** The cursor has been saved. */
  saved?(progress: Progress): void | Promise<void>;
  /**
   * Long work that is due, such as a load. It runs after a periodic checkpoint, and no WAL is read
   * until another has followed it. It throws {@link Halted} if it gives up because the run is ending.
   */
  maintenance?(): Promise<void>;
}

/** What keeps a position from being a restart point. */
export interface Hold {
  /** Whether the stage has come to need no WAL from before that position. */
  readonly isFree: () => boolean;
  /** The transactions that are open there, and that the stage can take up without that WAL. */
  readonly open?: RestartPoint["open"];
  /** If the stage may need pages from before that position: the redo point where their images start. */
  readonly redoLsn?: Lsn;
}

export interface StageReport {
  /** Its members of the status. */
  readonly status?: object;
  /** Any number that changes whenever the destination takes output. */
  readonly deliveredCount?: number;
  /** How many bytes of standard output its reader has taken, at least. */
  readonly consumedBytes?: number;
}

/** What a stage sees of the run that it is in. */
export interface Run {
  readonly log: Log;
  readonly source: Source;
  /** Undefined in a run over files, which takes no checkpoint but the last. */
  readonly state: StateFolder | undefined;
  /** The cursor as the run found it. */
  readonly progress: Progress;
  /** The catalog. Only `filter` and `classify` can run without one, and they must not ask. */
  readonly mirror: Mirror;
  /** It exists once all stages have been opened. */
  readonly classifier: Classifier;
  /** The end of the last batch that all stages have taken. */
  readonly readLsn: Lsn;
  /** The run ends after the commits that start at or before this. */
  readonly endLsn: Lsn | "now" | undefined;
  /** Whether that position has been reached, so that only the last checkpoints remain. */
  readonly isAtEnd: boolean;
  /** Aborts when the user asks the run to stop. */
  readonly stopped: AbortSignal;
  /** Aborts when the run is ending, for that or any other reason. */
  readonly halted: AbortSignal;
  /** Stages get each batch and checkpoint in the order of these calls, and are closed in reverse. */
  add(stage: Stage): void;
  /** Ends the run with a fault of work in the background. */
  readonly fail: (error: unknown) => void;
  /** Says that long work is going well, where no stage's `deliveredCount` shows that. */
  noteProgress(): void;
  /** Asks for a checkpoint soon. */
  requestCheckpoint(): void;
  /** For a stage that is taking a batch: saves a cursor that stops just short of one of its commits. */
  checkpointBefore(batch: ClassifiedBatch, commitLsn: Lsn): Promise<void>;
}

/** The run was asked to stop in the middle of work that the next run will do again. */
export class Halted extends Error {}

/** For a stage that its command opens only in a run that has a state folder. */
export function stateOf({ state }: Run): StateFolder {
  assert(state, "the run has no state folder");
  return state;
}

/** For a stage that its command opens only in a run that follows a server. */
export function serverOf({ source: { server } }: Run): Server {
  assert(server, "the run has no server");
  return server;
}

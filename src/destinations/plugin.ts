// What a destination's folder gives to the registry. docs/internals/architecture.md shows how to add one.

import type { Log } from "../base/errors.ts";
import type { v } from "../base/json.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { Choice } from "../decode/choice.ts";
import type { TextOptions } from "../decode/row_text.ts";
import type { FormatOptions } from "../formats/options.ts";
import type { BackupOptions } from "../run/backup_tables.ts";
import type { ChangeStage, FileOptions, ToastSource } from "../run/change_stage.ts";
import type { Cursor, Progress, RestartPoint } from "../run/cursor.ts";
import type { Destination, Selection } from "../run/destination.ts";
import type { Inspection, TableMapping } from "../run/inspection.ts";
import type { ServerChecks } from "../run/job.ts";
import type { Monitor } from "../run/monitor.ts";
import type { Run } from "../run/stage.ts";
import type { StateFolder } from "../run/state_folder.ts";
import type { Lsn } from "../wal/lsn.ts";
import type { Copy, FollowedDatabase } from "./copy.ts";
import type { CommandName, Flag, FlagValues } from "./flags.ts";

/**
 * Every command loads every plug-in, so each method imports what it needs only when it is called.
 * `Flags` has a member for each of its flags.
 */
export interface Plugin<Flags = FlagValues> {
  /** Its folder. `--NAME` chooses it for changes, and `--toast NAME` for unchanged values. */
  readonly name: string;
  /** What messages and the help call it. */
  readonly title: string;
  readonly flags: readonly Flag[];
  /**
   * If it takes rules for single tables: the schema of one `[tables."NAME"]` of the configuration file.
   * The rules come to `output` as `flags.tables`, by name.
   */
  tableRule?(): Promise<v.GenericSchema>;
  /** Its lines among each command's examples in the help. */
  readonly examples?: Partial<Record<CommandName, readonly string[]>>;
  /** If it takes changes: checks the flags, and opens nothing yet. */
  output?(flags: Flags, options: OutputOptions): Promise<Output>;
  /** If it can keep the values that updates leave unchanged: the same. */
  toastStore?(flags: Flags, options: ToastStoreOptions): Promise<ToastStore>;
  /**
   * If it keeps the tables of each database apart: its flags for one of a run's several databases. Without
   * this, one destination gets the events of them all.
   */
  flagsFor?(flags: Flags, database: string): Promise<FlagValues>;
  monitor?(): Promise<Monitor>;
  /** If it keeps a copy of each table: opens that of one database, for `verify` and `reload`. */
  openCopy?(flags: Flags, database: FollowedDatabase): Promise<Copy>;
  /** For `walsieve drop`: removes what it has made for this state, if anything. */
  drop?(flags: Flags, state: StateFolder, log: Log): Promise<void>;
}

export interface OutputOptions extends TextOptions {
  /** The values of `-o`. */
  readonly formatOptions: FormatOptions;
  /** The user's patterns for tables and columns. The output passes this to `selectionOf`. */
  readonly choice?: Choice;
  /** Whether a TOAST store supplies the values that updates leave unchanged. */
  readonly hasToast: boolean;
  /** Whether that store keeps a run from going back before the cursor. */
  readonly isCursorFinal: boolean;
  /** Whether the run has a state folder. */
  readonly hasState: boolean;
  /** Whether it gets the events of several databases. */
  readonly hasSeveral?: boolean;
  /** Whether it has only WAL, and so can never have a load or a TOAST store. */
  readonly isOffline?: boolean;
  readonly log: Log;
}

/** A destination of changes as the user has described it. It may be opened for several runs in turn. */
export interface Output {
  readonly selection: Selection;
  /** Whether its destination has `loads` in a run with a server. Those can read from a standby. */
  readonly loadsItself?: boolean;
  /** Whether a run with a server loads the chosen tables unless it is told not to. */
  readonly loadsByDefault?: boolean;
  /** The options that a state folder is tied to. */
  readonly fixed?: Cursor["fixed"];
  /** Before a first run asks anything of the source: refuses a destination that cannot be written. */
  check?(signal: AbortSignal): void | Promise<void>;
  /** The same for a problem of this host, which is then listed with those of the server. */
  preflight?(): Promise<void>;
  /** Refuses tables that it cannot take, while a first run can still be undone. */
  checkCatalog?(mirror: Mirror): void;
  /** For `walsieve check`: notes every problem, and says what becomes of each table. It changes nothing. */
  inspect?(inspection: Inspection): Promise<TableMapping[]>;
  /** Chooses the restart point to read from. The default is the newest. */
  startPoint?(progress: Progress): RestartPoint;
  /** Makes the run's {@link Destination}, and passes it to `changes.attach`. */
  open(run: Run, changes: Changes): Promise<unknown>;
  /** May put a fault of the run in terms of its own options. */
  explain?(error: unknown): unknown;
}

/** The changes of one run, as an output sees them. */
export interface Changes {
  readonly toast: ToastSource | undefined;
  /** Only in a run over files, which has no cursor: the commits that it gives. */
  readonly files?: FileOptions;
  /** Whether the user wants the rows that the chosen tables already have. Undefined if they have not said. */
  readonly initialLoad?: boolean;
  /** Where loads are to read the tables, in place of the source. */
  readonly backup?: BackupOptions;
  /** The folder that the user has named for what does not fit in memory. */
  readonly spillDir?: string;
  /**
   * Adds the stage that decodes for a destination, and starts the destination.
   *
   * @param rewindLsn The first commit to deliver, if that lies before the cursor.
   */
  attach(destination: Destination, rewindLsn?: Lsn): Promise<Attached>;
}

/** What a destination can ask of the stages that write to it. */
export type Attached =
  & Pick<ChangeStage, "readiness" | "loadState">
  & Partial<Pick<ChangeStage, "ledger">>;

export interface ToastStoreOptions extends TextOptions {
  /** The memory for recent values. */
  readonly windowBytes: number;
}

export interface ToastStore {
  /** As for `--toast`. */
  readonly name: string;
  /** Whether it keeps values only for the commits after the cursor, so that no run can go back. */
  readonly forgetsAtCursor?: boolean;
  /** Whether it has a server print the values of types that have no codec. */
  printsAnyType?(progress: Progress | undefined): boolean;
  /** What the preflight should try on the server. With no state, that must change nothing. */
  serverChecks(state?: StateFolder): ServerChecks;
  /** Adds its stages, which come before that of the changes. */
  open(run: Run): Promise<ToastSource>;
}

// The job of `walsieve stream` and of the library's `follow`.

import { unlessAborted } from "../base/waiting.ts";
import type { Mirror } from "../catalog/mirror.ts";
import { ChoiceCheck } from "../decode/choice_check.ts";
import { requireExcludable } from "../decode/column_check.ts";
import type { Output } from "../destinations/plugin.ts";
import { standbyRefused } from "../load/load_session.ts";
import { FIRST_LOAD_LIMITS } from "../load/watchdog.ts";
import { excludeColumns } from "../run/choice_guard.ts";
import type { Outputs, Progress, RestartPoint } from "../run/cursor.ts";
import type { Job, ServerChecks } from "../run/job.ts";
import { type Run, type Stage, stateOf } from "../run/stage.ts";
import type { StateFolder } from "../run/state_folder.ts";
import { refreshMonetary } from "../seed/learn_monetary.ts";
import { openChanges, type Wiring } from "./change_wiring.ts";
import type { SeveralDatabases } from "./several_databases.ts";

/** The options that the state remembers. */
export interface OptionMemory {
  /** Whether the state has saved any. */
  readonly hasSaved: boolean;
  /** Whether neither this run nor the saved options say which tables are chosen. */
  readonly isChoiceUnknown: boolean;
  /** Logs those that apply without having been given. */
  report(): void;
  /** Saves this run's in the state folder, and logs what has changed. */
  save(folder: string): Promise<void>;
}

export interface StreamWiring extends Wiring {
  /** Set if the state is for several databases. */
  readonly several?: SeveralDatabases;
  /** Set if there is a backup and no server. Every load then needs that backup. */
  readonly loadsOffline?: boolean;
}

/** What `loadBackup` implies: a load, and with no server the catalog to start at. */
export function loadingIn(
  options: { loadBackup?: string; initialLoad?: boolean; catalog?: string; spillDir?: string },
  hasServer: boolean,
): Pick<Wiring["decoding"], "backup" | "initialLoad"> & {
  catalog?: string;
  loadsOffline?: boolean;
} {
  const { loadBackup: location, initialLoad, catalog, spillDir } = options;
  if (location === undefined) return { initialLoad, catalog };
  return {
    backup: { location, spillDir },
    initialLoad: initialLoad ?? true,
    catalog: hasServer ? catalog : catalog ?? location,
    loadsOffline: !hasServer,
  };
}

export class StreamJob implements Job {
  readonly decodesRows = true;
  readonly fixed: Job["fixed"];
  readonly #wiring: Wiring;
  readonly #several: SeveralDatabases | undefined;
  readonly #remembered: OptionMemory | undefined;
  /** They outlast a run, since a load that gives way to the source ends it. */
  readonly #loadLimits = { ...FIRST_LOAD_LIMITS };
  #run: Run | undefined;

  constructor(
    wiring: StreamWiring,
    remembered?: OptionMemory,
    readonly command: "stream" | "follow" = "stream",
  ) {
    this.fixed = { ...wiring.output.fixed, toast: wiring.toastStore?.name ?? "disabled" };
    if (wiring.loadsOffline) this.fixed["load-backup"] = true;
    if (wiring.several) this.fixed.databases = true;
    this.#wiring = wiring;
    this.#several = wiring.several;
    this.#remembered = remembered;
  }

  async beginSetUp(state: StateFolder, signal: AbortSignal): Promise<void> {
    const remembered = this.#remembered;
    if (!state.cursor) await this.#wiring.output.check?.(signal);
    remembered?.report();
    // A first run can be killed long before its first checkpoint.
    if (remembered && !remembered.hasSaved) await remembered.save(state.path);
  }

  serverChecks(state: StateFolder): ServerChecks {
    const { decoding, output, toastStore } = this.#wiring;
    return [
      (_major, sql) => {
        if (decoding.initialLoad && !output.loadsItself && sql?.isStandby) throw standbyRefused();
      },
      () => output.preflight?.(),
      ...toastStore?.serverChecks(state) ?? [],
    ];
  }

  async checkCatalog(mirror: Mirror): Promise<void> {
    const { backup } = this.#wiring.decoding;
    if (backup) await (await import("../run/backup_tables.ts")).requireBackupOf(mirror, backup);
    if (this.#several) await this.#several.checkCatalog(mirror, this.#wiring, checkDatabase);
    else checkDatabase(mirror, this.#wiring.output);
  }

  firstOutputs(mirror: Mirror): Outputs | undefined {
    return this.#several?.firstOutputs(mirror);
  }

  startPoint(progress: Progress): RestartPoint {
    return this.#wiring.output.startPoint?.(progress) ?? progress.points[0];
  }

  async open(run: Run): Promise<void> {
    const remembered = this.#remembered;
    const { server } = run.source;
    this.#run = run;
    remembered?.report();
    if (server) await unlessAborted(refreshMonetary(server.conninfo, run.mirror), run.halted);
    const decoding = {
      ...this.#wiring.decoding,
      loadLimits: this.#loadLimits,
      isChoiceUnknown: remembered?.isChoiceUnknown,
    };
    const wiring = { ...this.#wiring, decoding };
    if (this.#several) await this.#several.open(run, wiring);
    else {
      await excludeColumns([{ run, selection: wiring.output.selection }]);
      await openChanges(run, wiring);
    }
    if (remembered) run.add(optionsStage(remembered, stateOf(run).path));
  }

  /** Asks for a checkpoint, which opens a file of lines again if it has been moved away. */
  reopen(): void {
    this.#run?.requestCheckpoint();
  }
}

function checkDatabase(mirror: Mirror, output: Output): void {
  const { selection } = output;
  selection.choice?.bind(mirror, mirror.database!);
  new ChoiceCheck(selection).reportAll(mirror);
  requireExcludable(mirror, selection);
  output.checkCatalog?.(mirror);
}

/**
 * Saves the options in the run's first checkpoint, and must be the last stage. By then the source has
 * answered and every other stage has accepted the run, but no WAL has been taken and no load has begun.
 */
function optionsStage(remembered: OptionMemory, folder: string): Stage {
  let isSaved = false;
  return {
    async prepare() {
      if (!isSaved) await remembered.save(folder);
      isSaved = true;
      return {};
    },
  };
}

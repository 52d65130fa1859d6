// Opens the destination of lines for a run that has a state, with what its file or its pipe needs.

import { resolve } from "node:path";
import { usageError, WalsieveError } from "../../base/errors.ts";
import type { Selection } from "../../decode/table_choice.ts";
import type { Progress, RestartPoint } from "../../run/cursor.ts";
import type { Inspection, TableMapping } from "../../run/inspection.ts";
import { type Run, type Stage, stateOf } from "../../run/stage.ts";
import { type Lsn, maxLsn } from "../../wal/lsn.ts";
import type { Changes, Output } from "../plugin.ts";
import { mayEndInCutLine, NEWLINE, pipeName } from "./cut_line.ts";
import { LineDestination, type LineOptions } from "./destination.ts";
import { KeptLines } from "./kept_lines.ts";
import {
  flagsToChange,
  formatStarting,
  LineFile,
  type LineKind,
  requireFormat,
} from "./line_file.ts";
import { PipeStage } from "./pipe_stage.ts";
import { SAVED_PIPE } from "./saved.ts";
import { isRewind, noEarlierRun, startPointFor, walGone } from "./start_position.ts";

export interface LineOutputOptions extends LineOptions {
  /** The default is the format's. */
  readonly selection?: Selection;
  /** With this, output that has lines of another format is refused. */
  readonly formatName?: LineKind;
  /** Whether a TOAST store keeps a run from going back before the cursor. */
  readonly isCursorFinal?: boolean;
}

export class LineOutput implements Output {
  readonly selection: Selection;
  readonly #options: LineOutputOptions;
  /** The last run's lines on standard output. A file is compared with what it holds instead. */
  #piped: LineDestination | undefined;
  /** `--startpos` at first. When the run starts again, as after a fork, what follows its printed lines. */
  #startLsn: Lsn | undefined;
  /** Whether that position lies among lines that count as delivered. */
  #isRewinding = false;

  constructor(options: LineOutputOptions) {
    this.selection = options.selection ?? options.format.selection;
    this.#options = { ...options, file: options.file && resolve(options.file) };
    this.#startLsn = options.startLsn;
  }

  check(): void {
    if (this.#startLsn !== undefined) throw noEarlierRun();
  }

  preflight(): Promise<void> {
    return this.#requireFile();
  }

  async inspect(inspection: Inspection): Promise<TableMapping[]> {
    if (!inspection.progress) await inspection.findings.attempt(() => this.check());
    return await (await import("./inspect.ts")).inspectLines(
      inspection,
      this.selection,
      this.#options,
    );
  }

  startPoint(progress: Progress): RestartPoint {
    const printedLsn = this.#piped?.resumeLsn;
    if (printedLsn !== undefined) this.#startLsn = maxLsn(this.#startLsn ?? 0n, printedLsn);
    if (this.#startLsn === undefined) return progress.points[0];
    this.#isRewinding = isRewind(progress, this.#startLsn);
    return startPointFor(progress, this.#startLsn, !this.#options.isCursorFinal);
  }

  async open(run: Run, { attach, toast }: Changes): Promise<void> {
    const { file, pipe, formatName } = this.#options;
    const startLsn = this.#startLsn;
    const kept = this.#keptLines(run);
    const copy = file === undefined && pipe.consumer ? kept : undefined;
    // The second thread prints on its own, so its lines could be neither kept nor rendered.
    const startThread = copy || toast?.renderer ? undefined : this.#options.startThread;
    const lines = new LineDestination(run, { ...this.#options, startLsn, startThread }, copy);
    if (file !== undefined) run.add(fileStage(run, lines));
    const changes = await attach(lines, this.#isRewinding ? startLsn : undefined);
    const { unfinishedPath } = lines;
    if (unfinishedPath !== undefined && formatName) {
      requireFormat(unfinishedPath, formatName, " for one more run, which finishes that file");
    }
    await this.#requireFile();
    if (file !== undefined) return;
    const { hasTransactionLines } = this.#options.format;
    if (hasTransactionLines && (this.#piped?.isInLine ?? mayEndInCutLine(run.progress))) {
      pipe.write(Uint8Array.of(NEWLINE));
    }
    this.#piped = lines;
    const name = hasTransactionLines ? pipeName() : undefined;
    const last = new PipeStage(run, { pipe, lines, changes, kept, startLsn, pipeName: name });
    run.add(last);
    await last.open();
  }

  explain(error: unknown): unknown {
    const isGap = this.#isRewinding && error instanceof WalsieveError && error.code === "WAL_GAP";
    return isGap ? walGone(error) : error;
  }

  /** Refuses a `--file` that cannot be written, is locked, or has lines of another format. */
  async #requireFile(): Promise<void> {
    const { file, formatName } = this.#options;
    if (file === undefined) return;
    (await LineFile.open(file, () => {})).close();
    if (formatName) requireFormat(file, formatName, ", or name a new file with --file");
  }

  /** Takes over the lines that the last run could not deliver, if this run can send them. */
  #keptLines(run: Run): KeptLines | undefined {
    const { file, formatName, isCursorFinal } = this.#options;
    const savedFiles = SAVED_PIPE.in(run.progress)?.kept ?? [];
    if (file !== undefined && savedFiles.length > 0) throw undeliveredLines("--file -");
    if (!isCursorFinal) return undefined;
    const kept = new KeptLines(stateOf(run).path, savedFiles);
    const [first] = kept.undelivered(0n);
    const keptFormat = formatStarting(first) ?? formatName;
    if (formatName && keptFormat !== formatName) {
      throw undeliveredLines(flagsToChange(formatName, keptFormat!));
    }
    return kept;
  }
}

/** Notices that the file has been removed, renamed or truncated, before the next line is written. */
function fileStage(run: Run, lines: LineDestination): Stage {
  return {
    // A checkpoint opens the new file, since the cursor must name a file before it gets any line.
    write: (batch) =>
      lines.isFileDisturbed() ? run.checkpointBefore(batch, run.readLsn) : undefined,
    prepare: () => ({}),
  };
}

function undeliveredLines(option: string): WalsieveError {
  return usageError(
    "The state holds lines that the last run printed and could not deliver",
    `Run once with ${option} and --endpos now, which sends them`,
  );
}

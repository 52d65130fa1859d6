// Opens the stages of a `stream` that prints lines: the changes, and what its file or its pipe needs.

import { WalsieveError } from "../../base/errors.ts";
import type { FormatName } from "../../formats/formats.ts";
import type { ChangeStage } from "../../run/change_stage.ts";
import type { Flow, Stage } from "../../run/job.ts";
import { KeptLines } from "./kept_lines.ts";
import { LineDestination, type LineOptions } from "./destination.ts";
import { formatStarting, LineFile, requireFormat } from "./line_file.ts";
import { PipeStage } from "./pipe_stage.ts";

export interface LineStageOptions extends LineOptions {
  /** With this, output that has lines of another format is refused. */
  readonly formatName?: FormatName;
}

/** Refuses a `--file` that cannot be written, is locked, or has lines of another format. */
export async function requireFile({ file, formatName }: LineStageOptions): Promise<void> {
  if (file === undefined) return;
  (await LineFile.open(file, () => {})).close();
  if (formatName) requireFormat(file, formatName, ", or name a new file with --file");
}

/**
 * @param openChanges Makes the stage of the changes.
 * @param hasShadow Whether unchanged values come from a shadow.
 */
export async function openLineStages(
  flow: Flow,
  options: LineStageOptions,
  { add, openChanges, hasShadow }: {
    add: (stage: Stage) => void;
    openChanges: (lines: LineDestination) => ChangeStage;
    hasShadow: boolean;
  },
): Promise<LineDestination> {
  const { file, pipe, formatName, startLsn } = options;
  const savedFiles = flow.progress.outputs.pipe?.kept ?? [];
  if (file !== undefined && savedFiles.length > 0) throw undeliveredLines("--file -");
  const kept = hasShadow ? new KeptLines(flow.state.path, savedFiles) : undefined;
  const [firstKept] = kept?.undelivered(0n) ?? [];
  const keptFormat = formatStarting(firstKept?.[0]) ?? formatName;
  if (formatName && keptFormat !== formatName) throw undeliveredLines(`--format ${keptFormat}`);
  const copy = file === undefined && pipe.consumer ? kept : undefined;
  // The second thread prints on its own, so its lines could not be kept.
  const startThread = copy ? undefined : options.startThread;
  const lines = new LineDestination(flow, { ...options, startThread }, copy);
  const changes = openChanges(lines);
  if (file !== undefined) add(fileStage(flow, lines, changes));
  add(changes);
  const { unfinishedPath } = lines;
  if (unfinishedPath !== undefined && formatName) {
    requireFormat(unfinishedPath, formatName, " for one more run, which finishes that file");
  }
  await requireFile(options);
  await changes.open();
  if (file !== undefined) return lines;
  const last = new PipeStage(flow, { pipe, lines, changes, kept, startLsn });
  add(last);
  await last.open();
  return lines;
}

/** Notices that the file has been removed, renamed or truncated, before the next line is written. */
function fileStage(flow: Flow, lines: LineDestination, changes: ChangeStage): Stage {
  return {
    isReady: true,
    mayBlock: true,
    classifying: { toleratesLoss: true },
    // A checkpoint opens the new file, since the cursor must name a file before it gets any line.
    take: (batch) =>
      changes.isSetUp && lines.isFileDisturbed()
        ? flow.checkpointBefore(batch, flow.readLsn)
        : undefined,
    settle: () => ({ outputs: {} }),
    hasDelivered: () => false,
    describe: () => ({}),
    close: () => {},
  };
}

function undeliveredLines(option: string): WalsieveError {
  return new WalsieveError(
    "USAGE",
    "The state holds lines that the last run printed and could not deliver",
    `Run once with ${option} and --endpos now, which sends them`,
  );
}

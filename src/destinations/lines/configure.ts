// Turns the flags of lines into an output.

import { usageError } from "../../base/errors.ts";
import { selectionOf } from "../../decode/table_choice.ts";
import { type FormatName, makeFormat } from "../../formats/formats.ts";
import { writeOutput } from "../../stdio/stdio.ts";
import type { Output, OutputOptions } from "../plugin.ts";
import { LineDestination, type LineOptions } from "./destination.ts";
import type { LineFlags } from "./plugin.ts";
import { PrintThread } from "./print_thread.ts";

export async function configureLines(
  { format: formatName, file, startpos }: LineFlags & { format: FormatName },
  options: OutputOptions,
): Promise<Output> {
  const { unknownAsHex, rawEncoding, oldRows, hasState, hasSeveral, isCursorFinal, log } = options;
  if (startpos !== undefined && file !== undefined) {
    throw usageError(
      "--startpos is for standard output. A file gets each change once without it",
      "Leave out --startpos",
    );
  }
  const formatOptions = { ...hasSeveral && { "include-database": true }, ...options.formatOptions };
  const format = makeFormat(formatName, formatOptions, log.warn, true);
  const selection = selectionOf({ ...format.selection, choice: options.choice });
  const setUp = { format: formatName, options: formatOptions, unknownAsHex, rawEncoding, oldRows };
  // The thread takes one database's batches at a time, so it would cost a message for each commit.
  const startThread: LineOptions["startThread"] = navigator.hardwareConcurrency > 1 && !hasSeveral
    ? (major, file) => new PrintThread({ ...setUp, major, file }, log.warn)
    : undefined;
  if (!hasState) return { ...statelessLines({ format, startThread }, writeOutput), selection };
  const { LineOutput } = await import("./output.ts");
  const { VERSION_1 } = await import("./line_file.ts");
  const { openPipe } = await import("../../stdio/pipe.ts");
  // As for `changes`, 0/0 stands for no position.
  const startLsn = startpos || undefined;
  const pipe = openPipe();
  return new LineOutput({
    format,
    selection,
    formatName: format.hasTransactionLines ? VERSION_1 : formatName,
    file,
    startLsn,
    isCursorFinal,
    pipe,
    startThread,
  });
}

/** For a run over files. It has no server to answer, so a write may wait for its reader. */
export function statelessLines(
  options: Pick<LineOptions, "format" | "startThread">,
  write: (bytes: Uint8Array) => void,
): Output {
  const pipe = { write, pending: undefined };
  return {
    selection: options.format.selection,
    open: (run, { attach }) => attach(new LineDestination(run, { ...options, pipe })),
  };
}

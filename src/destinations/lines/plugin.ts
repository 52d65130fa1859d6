// Lines of text in one of the formats, on standard output or in a file.

import type { FormatName } from "../../formats/formats.ts";
import type { Lsn } from "../../wal/lsn.ts";
import type { Plugin } from "../plugin.ts";

export interface LineFlags {
  readonly format?: FormatName;
  readonly file?: string;
  readonly startpos?: Lsn;
}

export const DEFAULT_FORMAT = "deltaflood";

export const lines: Plugin<LineFlags> = {
  name: "lines",
  title: "Lines",
  flags: [{
    usage: "--format <format>",
    help: `the format of the lines (default: ${DEFAULT_FORMAT})`,
    takes: ["deltaflood", "json", "wal2json"],
    commands: ["changes", "stream"],
    isRemembered: true,
  }, {
    usage: "--file <path>",
    help: "append each line exactly once to this file; - means stdout",
    takes: "path",
    commands: ["stream"],
    isRemembered: true,
  }, {
    usage: "--startpos <lsn>",
    help: "on stdout, resume with the commits from this LSN on",
    takes: "lsn",
    commands: ["stream"],
  }],

  async output(flags, options) {
    const { configureLines } = await import("./configure.ts");
    return await configureLines({ ...flags, format: flags.format ?? DEFAULT_FORMAT }, options);
  },
};

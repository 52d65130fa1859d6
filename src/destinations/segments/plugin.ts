// Filtered WAL, as segments in a folder or on standard output.

import { usageError } from "../../base/errors.ts";
import type { KeepOptions } from "../../catalog/data_catalogs.ts";
import { type CommandName, keepFlags } from "../flags.ts";
import type { Plugin } from "../plugin.ts";
import type { SegmentOptions } from "./stage.ts";

export interface SegmentFlags extends KeepOptions {
  readonly outDir?: string;
  readonly outMode?: string;
  readonly manifest?: string | false;
  readonly keepToast?: boolean;
  readonly force?: boolean;
}

const commands: readonly CommandName[] = ["filter"];

export const segments: Plugin<SegmentFlags> = {
  name: "segments",
  title: "Output",
  flags: [
    {
      usage: "--out-dir <dir>",
      help: "write segments and manifests here instead of to stdout",
      takes: "path",
      commands,
    },
    {
      usage: "--out-mode <mode>",
      help: "the mode of output files, such as 0640 (default: the input's, or 0600)",
      commands,
    },
    {
      usage: "--manifest <path>",
      help: "write the manifest of a single segment here",
      takes: "path",
      commands,
    },
    { usage: "--no-manifest", help: "write no manifests", commands },
    {
      usage: "--keep-toast",
      help: "keep TOAST tables and their indexes too (needs --catalog)",
      commands,
    },
    ...keepFlags(...commands),
    { usage: "--force", help: "replace files in --out-dir that have other content", commands },
  ],
  drop: async (_flags, state) => (await import("./held_segments.ts")).requireAllPublished(state),
};

export function segmentOptions(flags: SegmentFlags): SegmentOptions {
  const { outDir, outMode, manifest = true, force, keepToast, keepStatistics, keepLargeObjects } =
    flags;
  if (outMode !== undefined && !/^0?6[0246]{2}$/.test(outMode)) {
    const message = `Expected an octal mode such as 0600, 0640 or 0644, found ${outMode}`;
    throw usageError(message, "Pass one of those as --out-mode");
  }
  const access = outMode === undefined ? undefined : { mode: parseInt(outMode, 8) };
  return { outDir, access, manifest, force, keepToast, keepStatistics, keepLargeObjects };
}

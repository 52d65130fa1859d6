// A standby that replays only the catalogs, and with `--toast shadow` the TOAST tables too.

import { type CommandName, keepFlags } from "../flags.ts";
import type { Plugin } from "../plugin.ts";
import type { ToastFlags } from "./toast/stage.ts";

const commands: readonly CommandName[] = ["shadow", "stream"];

export const shadow: Plugin<ToastFlags> = {
  name: "shadow",
  title: "A shadow",
  flags: [
    {
      usage: "--pg-bin <dir>",
      help: "the bin folder of PostgreSQL, of the source's major version (default: searched for)",
      takes: "path",
      commands,
      isIgnoredElsewhere: true,
    },
    {
      usage: "--pg-user <name>",
      help: "the account that runs the shadow when walsieve runs as root (default: postgres)",
      commands,
      isIgnoredElsewhere: true,
    },
    ...keepFlags(...commands),
    {
      usage: "--toast-reader <reader>",
      help: "how to read long values from the shadow (default: as in the last run, else sql)",
      takes: ["sql", "module"],
      commands: ["stream"],
    },
    {
      usage: "--toast-module <file>",
      help: "the file for --toast-reader module (default: where `module build` puts it)",
      takes: "path",
      commands: ["stream"],
    },
  ],
  toastStore: async (flags, options) =>
    (await import("./toast/stage.ts")).configureToast(flags, options),
  monitor: async () => (await import("./monitor.ts")).monitor,
  drop: async (_flags, state) => await (await import("./shadow.ts")).clearShadow(state.shadowPath),
};

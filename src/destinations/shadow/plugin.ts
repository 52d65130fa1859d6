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
      help: "the programs of the source's major (default: found)",
      takes: "path",
      commands,
      isIgnoredElsewhere: true,
    },
    {
      usage: "--pg-user <name>",
      help: "whom root runs the shadow as (default: postgres)",
      commands,
      isIgnoredElsewhere: true,
    },
    ...keepFlags(...commands),
    {
      usage: "--toast-reader <reader>",
      help: "how to read long values from it (default: as last time, else sql)",
      takes: ["sql", "module"],
      commands: ["stream"],
    },
    {
      usage: "--toast-module <file>",
      help: "the module (default: where `module build` puts it)",
      takes: "path",
      commands: ["stream"],
    },
  ],
  toastStore: async (flags, options) =>
    (await import("./toast/stage.ts")).configureToast(flags, options),
  monitor: async () => (await import("./monitor.ts")).monitor,
  drop: async (_flags, state) => await (await import("./shadow.ts")).clearShadow(state.shadowPath),
};

// What `verify` and `reload` share: both take the source and the destination from a stream's state.

import type { CopyOptions } from "../src/commands/copies.ts";
import { formatOptions } from "./change_options.ts";
import type { Command } from "./commander.ts";
import { parsePath } from "./input_options.ts";
import { LOG } from "./messages.ts";
import type { StreamFlags } from "./stream.ts";

export interface CopyFlags {
  state: string;
  source?: string;
}

export function withCopyOptions(command: Command): Command {
  return command
    .requiredOption("--state <dir>", "the stream's state folder, in use or not", parsePath)
    .option("--source <conn>", "the server, or a standby of it (default: the one last followed)");
}

export async function copyOptions(tables: string[], given: CopyFlags): Promise<CopyOptions> {
  const { RememberedOptions } = await import("./remembered_options.ts");
  const { flags } = new RememberedOptions<StreamFlags>(given as StreamFlags);
  const { unknownAsHex, rawEncoding, oldRows } = flags;
  return {
    stateDir: given.state,
    conninfo: given.source,
    tables,
    flags: { ...flags },
    formatOptions: formatOptions(flags.option ?? []),
    unknownAsHex,
    rawEncoding,
    oldRows,
    log: LOG,
  };
}

// Runs the commands that a page of the manual shows.

import type { Cluster } from "../../tools/postgres/cluster.ts";
import { WALSIEVE } from "./cli.ts";

export interface Block {
  readonly language: string;
  readonly text: string;
  /** The prose between the previous block and this one. */
  readonly lead: string;
}

/** The fenced blocks of a page, or of a part of one, in order. */
export function blocksIn(markdown: string): Block[] {
  return Array.from(
    markdown.matchAll(/([^]*?)^ *```(\w*)\n([^]*?)^ *```/gm),
    ([, lead, language, text]) => ({ lead, language, text }),
  );
}

/** How to have bash run a script in a cluster's folder, with `walsieve` and `psql` at hand. */
export function bashFor(cluster: Cluster, script: string) {
  const prelude = `set -eo pipefail; walsieve() { "\${command[@]}" "$@"; }; command=("$@")\n`;
  const env = {
    PATH: `${cluster.bin}:${Deno.env.get("PATH")}`,
    PGHOST: cluster.folder,
    PGUSER: "postgres",
    XDG_STATE_HOME: cluster.folder,
  };
  return { args: ["-c", prelude + script, "bash", ...WALSIEVE], cwd: cluster.folder, env };
}

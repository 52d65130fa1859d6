// Refuses a run whose options are not those that its state was made for.

import { WalsieveError } from "../base/errors.ts";
import type { Cursor } from "./cursor.ts";
import type { Job, Misfit, Upstream } from "./job.ts";
import { isForSeveral } from "./saved_databases.ts";
import type { StateFolder } from "./state_folder.ts";

export async function requireFit(
  state: Pick<StateFolder, "cursor" | "path">,
  job: Job,
  upstream: Upstream,
): Promise<void> {
  const { cursor, path: file } = state;
  const misfit = cursor && (misfitOf(cursor, job, upstream) ?? await upstream.misfit(cursor, job));
  if (!misfit) return;
  const remedy = `${misfit.remedy}, or give --state another folder`;
  throw new WalsieveError("STATE_INVALID", `This state was made ${misfit.madeFor}`, remedy, {
    file,
  });
}

function misfitOf(cursor: Cursor, job: Job, { kind }: Upstream): Misfit | undefined {
  const { command, fixed, sourceKind } = cursor;
  if (command !== job.command) {
    const maker = command === "follow" ? "the library's `follow`" : `\`walsieve ${command}\``;
    return { madeFor: `by ${maker}`, remedy: "Run that" };
  }
  const remedy = "Keep to that";
  // A slot whose state went on without it would keep the server's WAL for ever.
  if (sourceKind !== kind) {
    return { madeFor: `${sourceKind === "server" ? "with" : "without"} --source`, remedy };
  }
  if (isForSeveral(job) && !isForSeveral(cursor)) {
    return {
      madeFor: "for one database, and has no table definitions of any other",
      remedy: "Name that one alone. To follow several, start afresh after `walsieve drop`",
    };
  }
  for (const name of Object.keys({ ...fixed, ...job.fixed })) {
    const value = fixed[name] ?? false;
    if (value === (job.fixed[name] ?? false)) continue;
    const flag = typeof value === "string" ? `--${name} ${value}` : `--${name}`;
    return { madeFor: `${value === false ? "without" : "with"} ${flag}`, remedy };
  }
  return undefined;
}

// Finds and ends the processes of one shadow. A pid from a file is never signalled: the file may be
// stale, and the account can write it. A process is ours if it runs as the account and its command
// line has a name that is made from the identity of the data folder.

import { WalsieveError } from "../../base/errors.ts";
import { pause } from "../../base/waiting.ts";
import { type Account, inspect } from "./ownership.ts";
import { runProgram } from "./run_program.ts";

interface Process {
  readonly pid: number;
  readonly command: string;
}

const POLL_MILLISECONDS = 50;
const KILL_MILLISECONDS = 5000;

/** The `cluster_name`, which every child shows in its title. It survives a move, but not a copy. */
export function clusterNameOf(dataFolder: string): string | undefined {
  const found = inspect(dataFolder);
  return found && `walsieve-${found.dev}-${found.ino}`;
}

/**
 * Ends whatever runs on a data folder: a postmaster by a fast shutdown, then an immediate one, then
 * by force. Children that have outlived it would keep the next from getting its shared memory.
 *
 * @param timeoutMilliseconds How long the fast shutdown may take.
 */
export async function endProcesses(
  dataFolder: string,
  account: Account | undefined,
  timeoutMilliseconds = 30_000,
): Promise<void> {
  const name = clusterNameOf(dataFolder);
  if (!name) return;
  const isPostmaster = ({ command }: Process): boolean =>
    command.includes(`postgres -c cluster_name=${name} -D `);
  const isOurs = (process: Process): boolean =>
    isPostmaster(process) || process.command.startsWith(`postgres: ${name}: `);
  const steps: [Deno.Signal, (process: Process) => boolean, number][] = [
    ["SIGINT", isPostmaster, timeoutMilliseconds],
    ["SIGQUIT", isPostmaster, Math.min(timeoutMilliseconds, KILL_MILLISECONDS)],
    ["SIGKILL", isOurs, KILL_MILLISECONDS],
  ];
  let left: Process[] = [];
  for (const [signal, isMeant, milliseconds] of steps) {
    const signalled = new Set<number>();
    for (let waited = 0;; waited += POLL_MILLISECONDS) {
      left = (await processesOf(account?.uid ?? Deno.uid()!)).filter(isMeant);
      if (left.length === 0 || (waited > 0 && waited >= milliseconds)) break;
      for (const { pid } of left) {
        if (!signalled.has(pid)) send(pid, signal);
        signalled.add(pid);
      }
      await pause(POLL_MILLISECONDS);
    }
  }
  if (left.length === 0) return;
  throw new WalsieveError(
    "SHADOW_FAILED",
    `Expected the shadow to end when it was killed, found process ${left[0].pid} still there`,
    "Check the system log for a stuck disk, and run again once that process has gone",
  );
}

/** The segment that a server is replaying, from its startup process's title. Nothing else tells that. */
export async function segmentInReplay(
  dataFolder: string,
  account: Account | undefined,
): Promise<string | undefined> {
  const [found] = await childrenTitled(/^startup recovering ([0-9A-F]{24})/, dataFolder, account);
  return found?.match[1];
}

/** Cancels the statement of each session that is waiting for a lock. Returns their pids. */
export async function cancelLockWaits(
  dataFolder: string,
  account: Account | undefined,
): Promise<number[]> {
  // Process titles are used, not pg_locks: the lock may be on a catalog that every login needs.
  const waiting = await childrenTitled(/ \[local\] .* waiting *$/, dataFolder, account);
  for (const { pid } of waiting) send(pid, "SIGINT");
  return waiting.map(({ pid }) => pid);
}

/** A server's children whose titles match after the part that they all share. */
async function childrenTitled(
  pattern: RegExp,
  dataFolder: string,
  account: Account | undefined,
): Promise<{ pid: number; match: RegExpExecArray }[]> {
  const prefix = `postgres: ${clusterNameOf(dataFolder)}: `;
  return (await processesOf(account?.uid ?? Deno.uid()!)).flatMap(({ pid, command }) => {
    const match = command.startsWith(prefix) && pattern.exec(command.slice(prefix.length));
    return match ? [{ pid, match }] : [];
  });
}

function send(pid: number, signal: Deno.Signal): void {
  try {
    Deno.kill(pid, signal);
  } catch {
    // It has just ended. If it has not, the next listing shows that.
  }
}

/** A zombie has no command line, and so matches nothing. */
async function processesOf(uid: number): Promise<Process[]> {
  if (Deno.build.os !== "linux") {
    const { output } = await runProgram("ps", ["-ww", "-U", `${uid}`, "-o", "pid=", "-o", "args="]);
    return Array.from(
      output.matchAll(/^ *(\d+) +(.*)$/gm),
      ([, pid, command]) => ({ pid: Number(pid), command }),
    );
  }
  // Slim containers have no `ps`.
  const processes = [];
  for (const { name } of Deno.readDirSync("/proc")) {
    try {
      if (!/^\d+$/.test(name) || Deno.statSync(`/proc/${name}`).uid !== uid) continue;
      const command = Deno.readTextFileSync(`/proc/${name}/cmdline`).replaceAll("\0", " ");
      processes.push({ pid: Number(name), command });
    } catch {
      // It ended during the listing.
    }
  }
  return processes;
}

/** Starts a program as the leader of a new session, and so of a new process group. */
export function spawnInOwnSession(
  program: string,
  options: Deno.CommandOptions,
): Deno.ChildProcess {
  return new Deno.Command(program, { ...options, detached: true }).spawn();
}

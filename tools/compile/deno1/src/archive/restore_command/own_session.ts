// Deno 1 cannot start a detached process, so util-linux's `setsid` does.

export function spawnInOwnSession(
  program: string,
  options: Deno.CommandOptions,
): Deno.ChildProcess {
  return new Deno.Command("setsid", { ...options, args: [program, ...options.args ?? []] }).spawn();
}

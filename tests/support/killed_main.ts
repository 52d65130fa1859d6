// The command, made to kill itself just before its nth rename or removal of a file.

let stepsLeft = Number(Deno.env.get("KILL_AT_STEP"));

for (const name of ["rename", "remove"] as const) {
  const original = Deno[name] as (...args: unknown[]) => Promise<void>;
  Deno[name] = (...args: unknown[]) => {
    if (stepsLeft-- === 0) Deno.kill(Deno.pid, "SIGKILL");
    return original(...args);
  };
}

await import("../../cli/main.ts");

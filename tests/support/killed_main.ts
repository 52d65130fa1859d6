// The command, made to kill itself just before its nth rename or removal of a file.

import { disk } from "../../src/fs/disk.ts";

let stepsLeft = Number(Deno.env.get("KILL_AT_STEP"));

for (const name of ["rename", "remove"] as const) {
  const original = disk[name] as (...args: unknown[]) => void;
  disk[name] = (...args: unknown[]) => {
    if (stepsLeft-- === 0) Deno.kill(Deno.pid, "SIGKILL");
    return original(...args);
  };
}

await import("../../cli/main.ts");

// Where throwaway servers keep their files.

import { existsSync, statfsSync } from "node:fs";

const MEMORY = "/dev/shm";
const MIN_FREE_BYTES = 6 * 2 ** 30;

/** Makes a folder for a server: in the test run's own folder, if there is one. */
export function makeServerFolder(kind: string): string {
  const dir = Deno.env.get("WALSIEVE_SCRATCH");
  return Deno.makeTempDirSync(
    dir ? { dir, prefix: kind } : { dir: "/tmp", prefix: `walsieve-${kind}` },
  );
}

/**
 * Makes a folder for WALSIEVE_SCRATCH. Memory is preferred, because a shadow syncs a thousand files
 * whenever it is built or started.
 */
export function makeScratch({ needsDisk }: { needsDisk: boolean }): string {
  const dir = !needsDisk && isMemoryUsable() ? MEMORY : "/tmp";
  // A socket's path has about 100 bytes at most, so the prefix is short.
  const folder = Deno.makeTempDirSync({ dir, prefix: "ws-" });
  Deno.chmodSync(folder, 0o755);
  return folder;
}

/** Containers often have little of it, and `noexec` would keep a shadow from loading its module. */
function isMemoryUsable(): boolean {
  if (!existsSync(MEMORY)) return false;
  const { bavail, bsize } = statfsSync(MEMORY);
  const isNoexec = / \/dev\/shm .*noexec/.test(Deno.readTextFileSync("/proc/mounts"));
  return bavail * bsize >= MIN_FREE_BYTES && !isNoexec;
}

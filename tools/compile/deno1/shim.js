// Gives Deno 1.41 what Deno 2 has and the bundle uses. It runs before the bundle.

import { Buffer } from "node:buffer";
import process from "node:process";
import { clearImmediate, setImmediate } from "node:timers";

Object.assign(globalThis, { Buffer, process, global: globalThis, setImmediate, clearImmediate });

// A lock that is free is granted well within this. One that is asked for in vain stays asked for, so
// the next try waits on the same request.
const LOCK_MILLISECONDS = 100;
const requests = new WeakMap();

Deno.FsFile.prototype.tryLock ??= async function (exclusive) {
  if (!requests.has(this)) requests.set(this, this.lock(exclusive).then(() => true, () => false));
  let timer;
  const timeout = new Promise((resolve) => timer = setTimeout(resolve, LOCK_MILLISECONDS, false));
  return await Promise.race([requests.get(this), timeout]).finally(() => clearTimeout(timer));
};

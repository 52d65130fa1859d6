// Gives Deno 1.41 what Deno 2 has and the bundle uses. It runs before the bundle.

import { Buffer } from "node:buffer";
import process from "node:process";
import { clearImmediate, setImmediate } from "node:timers";
import { runInThisContext } from "node:vm";

Object.assign(globalThis, { Buffer, process, global: globalThis, setImmediate, clearImmediate });

// Deno 1 walks the stack at each use of this global, to learn whether Node's version is meant. A
// constant of the global scope is found first, and is fifteen times as fast.
runInThisContext("const performance = globalThis.performance;");

// Deno 1 can only wait for a lock, so a lock that is not granted within this time counts as taken.
// The request cannot be withdrawn, so the next try waits on the same one.
const LOCK_MILLISECONDS = 100;
const requests = new WeakMap();

Deno.FsFile.prototype.tryLock ??= async function (exclusive) {
  if (!requests.has(this)) requests.set(this, this.lock(exclusive).then(() => true, () => false));
  let timer;
  const timeout = new Promise((resolve) => timer = setTimeout(resolve, LOCK_MILLISECONDS, false));
  return await Promise.race([requests.get(this), timeout]).finally(() => clearTimeout(timer));
};

// Gives Deno 1.41 what Deno 2 has and the bundle uses. It runs before the bundle.

import { Buffer } from "node:buffer";
import process from "node:process";
import { clearImmediate, setImmediate } from "node:timers";
import { runInThisContext } from "node:vm";

Object.assign(globalThis, { Buffer, process, global: globalThis, setImmediate, clearImmediate });

// Deno 1 walks the stack at each use of this global, to learn whether Node's version is meant. A
// constant of the global scope is found first, and is fifteen times as fast.
runInThisContext("const performance = globalThis.performance;");

// Deno 1 can only wait for a lock, and no time-out tells a lock that is taken from a busy machine. So
// this calls flock(2) itself.
const C = Deno.build.os === "darwin"
  ? { library: "libSystem.B.dylib", errnoLocation: "__error", EWOULDBLOCK: 35 }
  : { library: "libc.so.6", errnoLocation: "__errno_location", EWOULDBLOCK: 11 };
const Lock = { shared: 1, exclusive: 2, noWait: 4 };
/** An offset that every file system allows. */
const MARK = 0x7654321;
const MAX_DESCRIPTORS = 2 ** 20;
let libc;

Deno.FsFile.prototype.tryLock ??= function (exclusive) {
  return new Promise((resolve) => resolve(tryLock(this, exclusive)));
};

function tryLock(file, exclusive) {
  libc ??= Deno.dlopen(C.library, {
    flock: { parameters: ["i32", "i32"], result: "i32" },
    lseek: { parameters: ["i32", "i64", "i32"], result: "i64" },
    errnoLocation: { name: C.errnoLocation, parameters: [], result: "pointer" },
  }).symbols;
  const errno = new Int32Array(Deno.UnsafePointerView.getArrayBuffer(libc.errnoLocation(), 4));
  const operation = (exclusive ? Lock.exclusive : Lock.shared) | Lock.noWait;
  if (libc.flock(descriptorOf(file), operation) === 0) return true;
  if (errno[0] === C.EWOULDBLOCK) return false;
  throw new Error(`Cannot lock the file (os error ${errno[0]})`);
}

/** Deno does not show a file's descriptor. It is the one whose offset moves when the file's does. */
function descriptorOf(file) {
  const start = file.seekSync(0, Deno.SeekMode.Current);
  const follows = (descriptor) => (offset) =>
    file.seekSync(offset, Deno.SeekMode.Start) ===
      Number(libc.lseek(descriptor, 0, Deno.SeekMode.Current));
  try {
    for (let descriptor = 0; descriptor < MAX_DESCRIPTORS; descriptor++) {
      if ([MARK, 0].every(follows(descriptor))) return descriptor;
    }
    throw new Error("Cannot find the file's descriptor");
  } finally {
    file.seekSync(start, Deno.SeekMode.Start);
  }
}

// Gives Deno 1.41 what Deno 2 has and the bundle uses. It runs before the bundle.

import { Buffer } from "node:buffer";
import process from "node:process";
import { clearImmediate, setImmediate } from "node:timers";

Object.assign(globalThis, { Buffer, process, global: globalThis, setImmediate, clearImmediate });

// Deno 1 lets the garbage collector free a buffer that a nonblocking call is still using.

import { type Libc, openLibc as openOriginal } from "../../../../../src/base/libc.ts";

export * from "../../../../../src/base/libc.ts";

const inUse = new Set<unknown[]>();
let wrapped: Libc | undefined;

export function openLibc(): Libc | undefined {
  const libc = openOriginal();
  return wrapped ??= libc &&
    { ...libc, writeAsync: holding(libc.writeAsync), pollAsync: holding(libc.pollAsync) };
}

/** Makes a call keep its arguments alive until it ends. */
function holding<Args extends unknown[]>(
  call: (...args: Args) => Promise<number>,
): (...args: Args) => Promise<number> {
  return (...args) => {
    inUse.add(args);
    return call(...args).finally(() => inUse.delete(args));
  };
}

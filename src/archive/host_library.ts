// The host's C libraries. Each use of one is only a short cut, so none is required.

const opened = new Map<Deno.ForeignLibraryInterface, unknown>();

/** Undefined off Linux, and where the host or the permissions do not allow it. It never prompts. */
export function openLibrary<const Calls extends Deno.ForeignLibraryInterface>(
  name: string,
  calls: Calls,
): Deno.DynamicLibrary<Calls>["symbols"] | undefined {
  if (Deno.build.os !== "linux") return undefined;
  if (Deno.permissions.querySync({ name: "ffi" }).state !== "granted") return undefined;
  try {
    if (!opened.has(calls)) opened.set(calls, Deno.dlopen(name, calls).symbols);
  } catch {
    return undefined;
  }
  return opened.get(calls) as Deno.DynamicLibrary<Calls>["symbols"];
}

const held = new Set<readonly unknown[]>();

/** Keeps a nonblocking call's buffers until it ends. Deno 1 would let the collector free them. */
export function holding<Result>(
  buffers: readonly unknown[],
  call: Promise<Result>,
): Promise<Result> {
  held.add(buffers);
  return call.finally(() => held.delete(buffers));
}

// Folders that are neither on disk nor on S3, but are served by code of this process.

import type { Entry, Range, Stat } from "./store.ts";

/** One folder, with no subfolders. Its methods are those of the store. */
export interface Mount {
  list(): Promise<Entry[]>;
  stat(location: string): Promise<Stat | undefined>;
  read(location: string, range?: Range): AsyncGenerator<Uint8Array, void>;
}

const mounts = new Map<string, Mount>();

/** Returns the folder's location: `name:`, with a number in it if that is taken. */
export function mount(name: string, served: Mount): string {
  let location = `${name}:`;
  for (let number = 2; mounts.has(location); number++) location = `${name}-${number}:`;
  mounts.set(location, served);
  return location;
}

export function unmount(location: string): void {
  mounts.delete(location);
}

/** The mount that a location is, or lies in. */
export function mountOf(location: string): Mount | undefined {
  return mounts.size === 0 ? undefined : mounts.get(location.split("/", 1)[0]);
}

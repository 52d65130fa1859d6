// Takes the place of the disk seam, to fail at its nth step and then to forget what was not synced.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { dirname } from "node:path";
import { disk, type DiskFile } from "../../src/fs/disk.ts";
import { ioError } from "../../src/fs/io_error.ts";

/**
 * `full`: that step and all later ones that need space fail. The others stop everything at that
 * step. `kill` loses nothing, `power` all that was not synced, and `zeros` the data but not the sizes.
 */
export const FAULTS = ["full", "kill", "power", "zeros"] as const;
export type Fault = typeof FAULTS[number];

const MAX_STEPS = 1000;

export class Crash extends Error {}

interface Inode {
  /** Where it is now, if it has a name. */
  path: string | undefined;
  synced: Uint8Array;
}

export class FaultyDisk implements Disposable {
  /** Whether the nth step has come. */
  hasStruck = false;
  readonly #real = { ...disk };
  readonly #inodes = new Set<Inode>();
  /** Changes to names that are not durable yet, oldest first. */
  #undos: { folder: string; undo: () => void }[] = [];

  constructor(readonly fault: Fault, private stepsLeft: number) {
    const real = this.#real;
    disk.open = (path, options) => {
      this.#step();
      const isNew = !existsSync(path);
      const file = real.open(path, options);
      if (isNew) this.#undos.push({ folder: dirname(path), undo: () => real.remove(path) });
      return this.#watch(file, this.#inodeAt(path));
    };
    disk.rename = (from, to) => {
      this.#step();
      const [inode, restore] = [this.#inodeAt(from), this.#unlink(to)];
      real.rename(from, inode.path = to);
      this.#undos.push({
        folder: dirname(to),
        undo: () => {
          if (existsSync(to)) real.rename(to, from);
          restore();
        },
      });
    };
    disk.remove = (path) => {
      if (!existsSync(path)) return;
      this.#step(false);
      this.#undos.push({ folder: dirname(path), undo: this.#unlink(path) });
      real.remove(path);
    };
    disk.makeFolder = (path, mode) => {
      if (existsSync(path)) return;
      this.#step();
      real.makeFolder(path, mode);
      this.#undos.push({ folder: dirname(path), undo: () => real.remove(path) });
    };
    disk.syncFolder = (path) => {
      this.#step();
      this.#undos = this.#undos.filter(({ folder }) => folder !== path);
      return Promise.resolve();
    };
  }

  /** Puts the real disk back, with what a reboot would find on it. */
  [Symbol.dispose]() {
    Object.assign(disk, this.#real);
    if (!this.hasStruck || this.fault === "full" || this.fault === "kill") return;
    for (const { path, synced } of this.#inodes) {
      if (path === undefined || !existsSync(path)) continue;
      const { size } = Deno.statSync(path);
      Deno.writeFileSync(path, synced);
      if (this.fault === "zeros" && size > synced.length) Deno.truncateSync(path, size);
    }
    for (const { undo } of this.#undos.reverse()) undo();
  }

  #watch(file: DiskFile, inode: Inode): DiskFile {
    return {
      ...file,
      write: (bytes, position) => {
        const half = bytes.length >> 1;
        if (!this.hasStruck) file.write(bytes.subarray(0, half), position);
        this.#step();
        file.write(bytes.subarray(half));
      },
      truncate: (size) => {
        this.#step();
        file.truncate(size);
      },
      sync: async () => {
        const content = inode.path === undefined ? inode.synced : Deno.readFileSync(inode.path);
        // Other work may come between the start of an fsync and its end.
        await new Promise((resolve) => setTimeout(resolve));
        this.#step();
        inode.synced = content;
      },
    };
  }

  #inodeAt(path: string) {
    const inode = [...this.#inodes].find((each) => each.path === path) ??
      { path, synced: Deno.readFileSync(path) };
    this.#inodes.add(inode);
    return inode;
  }

  /** Notes that a file loses its name, and returns what brings it back. */
  #unlink(path: string) {
    if (!existsSync(path) || !Deno.statSync(path).isFile) return () => {};
    const inode = this.#inodeAt(path);
    inode.path = undefined;
    return () =>
      existsSync(dirname(path)) && Deno.writeFileSync(path, inode.synced, { mode: 0o600 });
  }

  #step(needsSpace = true) {
    this.hasStruck ||= this.stepsLeft-- === 0;
    if (this.hasStruck && this.fault !== "full") throw new Crash();
    if (!this.hasStruck || !needsSpace) return;
    const error = Object.assign(new Error("No space left on device (os error 28)"), {
      code: "ENOSPC",
    });
    throw ioError(error, "write to", "the disk");
  }
}

/**
 * Runs `work` with a fault at its first step, then at its second, and so on until it gets through.
 * `check` follows each, on the real disk. Returns how many steps there were.
 */
export async function atEveryStep(
  fault: Fault,
  prepare: () => unknown,
  work: () => Promise<unknown>,
  check: (step: number) => Promise<unknown>,
) {
  for (let step = 0;; step++) {
    assert(step < MAX_STEPS, `The work never got through before its fault`);
    await prepare();
    let hasStruck;
    {
      using faulty = new FaultyDisk(fault, step);
      await work().catch((error) => {
        const isOurs = error instanceof Crash || /no space left/.test(error.message);
        if (!faulty.hasStruck || !isOurs) throw error;
      });
      hasStruck = faulty.hasStruck;
    }
    await check(step).catch((cause) =>
      Promise.reject(new Error(`${fault} at step ${step}`, { cause }))
    );
    if (!hasStruck) return step;
  }
}

// A disk under one state folder. Real files stand for the page cache, since walsieve reads them as it
// reads any. What is durable is known only here, and a power cut rewrites the files to match.

import { existsSync } from "node:fs";
import { basename } from "node:path";
import { disk, type DiskFile } from "../../src/fs/disk.ts";
import { ioError } from "../../src/fs/io_error.ts";
import { cursorIn } from "../../src/run/state_folder.ts";
import type { Progress } from "../../src/run/cursor.ts";
import type { World } from "./world.ts";

interface Inode {
  size: number;
  syncedSize: number;
  /** What it says, if it is a cursor. */
  progress?: Progress;
  /** Its bytes, once it has lost its name. */
  bytes?: Uint8Array;
}

/** One atomic change to the folder: each name with what it then names. */
type Change = readonly (readonly [name: string, inode: Inode | undefined])[];

/** Takes the place of `disk` until it is disposed of. */
export class SimulatedDisk implements Disposable {
  /** Is called when a file is created. */
  onCreate = () => {};
  /** Is called when a cursor gets its name, from which moment on a later run may find it. */
  onCursor = (_progress: Progress, _previous: Progress | undefined) => {};
  readonly #real = { ...disk };
  #names = new Map<string, Inode>();
  readonly #durableNames = new Map<string, Inode>();
  /** The changes that are not durable yet, oldest first. */
  #pending: Change[] = [];
  readonly #handles = new Set<{ close(): void }>();

  /** @param folder It must exist. */
  constructor(readonly world: World, readonly folder: string) {
    const real = this.#real;
    disk.open = (path, options) => {
      this.#step();
      this.onCreate();
      const inode = { size: 0, syncedSize: 0 };
      const file = real.open(path, options);
      this.#change([[basename(path), inode]]);
      return this.#watch(file, inode);
    };
    disk.rename = (from, to) => {
      this.#step();
      const inode = this.#names.get(basename(from))!;
      const previous = this.#names.get("cursor")?.progress;
      world.check(inode.syncedSize === inode.size, "A file is synced before it gets its name");
      this.#keepBytes(to);
      real.rename(from, to);
      this.#change([[basename(from), undefined], [basename(to), inode]]);
      if (basename(to) !== "cursor") return;
      inode.progress = cursorIn(folder)!.progress!;
      this.onCursor(inode.progress, previous);
    };
    disk.remove = (path) => {
      if (!existsSync(path)) return;
      this.#step();
      this.#keepBytes(path);
      real.remove(path);
      this.#change([[basename(path), undefined]]);
    };
    disk.syncFolder = async () => {
      const covered = [...this.#pending];
      await this.#wait();
      for (const change of covered) {
        if (this.#pending.includes(change)) apply(this.#durableNames, change);
      }
      this.#pending = this.#pending.filter((change) => !covered.includes(change));
    };
    disk.replaceText = () => world.sleep(0);
    disk.tryLock = (file) => {
      this.#handles.add(file);
      return Promise.resolve(true);
    };
  }

  /** Each cursor that a power cut could leave. */
  get possibleCursors() {
    const renamed = this.#pending.flat().filter(([name]) => name === "cursor");
    return [this.#durableNames.get("cursor"), ...renamed.map(([, inode]) => inode)]
      .map((inode) => inode?.progress);
  }

  isDurable(name: string) {
    const isRemoved = this.#pending.flat().some(([other, inode]) => other === name && !inode);
    return this.#durableNames.has(name) && !isRemoved;
  }

  /** Does what the system does when a process ends. */
  closeFiles() {
    for (const handle of this.#handles) {
      try {
        handle.close();
      } catch {
        // The process has closed it.
      }
    }
    this.#handles.clear();
  }

  /** Each change that was not durable is kept or lost by chance, and unsynced bytes are lost. */
  cutPower() {
    for (const change of this.#pending.splice(0)) {
      if (this.world.random.chance(50)) apply(this.#durableNames, change);
    }
    const stale = [...this.#names].filter(([name, inode]) =>
      this.#durableNames.get(name) !== inode
    );
    for (const [name] of stale) {
      this.#keepBytes(`${this.folder}/${name}`);
      Deno.removeSync(`${this.folder}/${name}`);
    }
    for (const [name, inode] of this.#durableNames) {
      const path = `${this.folder}/${name}`;
      if (!existsSync(path)) Deno.writeFileSync(path, inode.bytes ?? new Uint8Array());
      Deno.truncateSync(path, inode.size = inode.syncedSize);
    }
    this.#names = new Map(this.#durableNames);
  }

  [Symbol.dispose]() {
    this.closeFiles();
    Object.assign(disk, this.#real);
  }

  #watch(file: DiskFile, inode: Inode): DiskFile {
    this.#handles.add(file);
    return {
      ...file,
      write: (bytes) => {
        this.#step();
        file.write(bytes);
        inode.size += bytes.length;
      },
      sync: async () => {
        const { size } = inode;
        await this.#wait();
        inode.syncedSize = size;
      },
    };
  }

  #change(change: Change) {
    apply(this.#names, change);
    this.#pending.push(change);
  }

  /** A power cut may give the file its name back. */
  #keepBytes(path: string) {
    const inode = this.#names.get(basename(path));
    if (inode) inode.bytes = Deno.readFileSync(path);
  }

  async #wait() {
    await this.world.sleep(this.world.latency(300));
    this.#step();
  }

  #step() {
    this.world.step();
    if (!this.world.strikes(2)) return;
    this.world.note("disk fault");
    const error = Object.assign(new Error("Input/output error (os error 5)"), { code: "EIO" });
    throw ioError(error, "write to", "the disk");
  }
}

function apply(names: Map<string, Inode>, change: Change) {
  for (const [name, inode] of change) {
    if (inode) names.set(name, inode);
    else names.delete(name);
  }
}

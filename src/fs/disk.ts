// Every durable write goes through `disk`. Tests replace its members, to fail or to lose power at
// any step. It reports every error of the operating system as IO_FAILED.

import { spaceAt } from "./free_space.ts";
import { attemptIo, ioError } from "./io_error.ts";

/** An open file. Nothing written to it is durable before {@link sync}, nor is its name. */
export interface DiskFile {
  /** Writes all the bytes: at `position`, or else after the last write. */
  write(bytes: Uint8Array, position?: number): void;
  /** Cuts the file short, or extends it with zeros. */
  truncate(size: number): void;
  sync(): Promise<void>;
  stat(): Deno.FileInfo;
  close(): void;
}

export interface OpenOptions {
  /** `new` fails if the file exists. The others create it, and keep what it holds. */
  readonly use: "new" | "append" | "update";
  readonly mode: number;
  /** What errors call it, if not by its path. */
  readonly label?: string;
}

export const disk = {
  open(path: string, { use, mode, label = path }: OpenOptions): DiskFile {
    const attempt = <Result>(action: () => Result): Result => attemptIo("write to", label, action);
    const how = { createNew: use === "new", create: true, append: use === "append" };
    const file = attempt(() => Deno.openSync(path, { ...how, write: true, mode }));
    return {
      write: (bytes, position) =>
        attempt(() => {
          if (position !== undefined) file.seekSync(position, Deno.SeekMode.Start);
          for (let at = 0; at < bytes.length;) at += file.writeSync(bytes.subarray(at));
        }),
      truncate: (size) => attempt(() => file.truncateSync(size)),
      sync: () => file.sync().catch((error) => Promise.reject(ioError(error, "write to", label))),
      stat: () => attempt(() => file.statSync()),
      close: () => file.close(),
    };
  },

  /** Replaces any file at `to`. */
  rename(from: string, to: string): void {
    attemptIo("write", to, () => Deno.renameSync(from, to));
  },

  /** Removes a file, or a folder with all in it, if it is there. It follows no link. */
  remove(path: string): void {
    try {
      Deno.removeSync(path, { recursive: true });
    } catch (error) {
      if (!(error instanceof Deno.errors.NotFound)) throw ioError(error, "remove", path);
    }
  },

  /** Makes a folder and its parents, unless they exist. */
  makeFolder(path: string, mode?: number): void {
    attemptIo("create the folder", path, () => Deno.mkdirSync(path, { recursive: true, mode }));
  },

  /** Replaces a private file that need not survive a crash. A reader finds the old text or the new. */
  async replaceText(path: string, text: string): Promise<void> {
    try {
      await Deno.writeTextFile(`${path}.new`, text, { mode: 0o600 });
      await Deno.rename(`${path}.new`, path);
    } catch (error) {
      throw ioError(error, "write", path);
    }
  },

  space: spaceAt,

  /** Locks a file until it is closed. Returns false if another process has locked it. */
  tryLock(file: Deno.FsFile): Promise<boolean> {
    return file.tryLock(true);
  },

  /** Makes the names in a folder durable. */
  async syncFolder(path: string): Promise<void> {
    const folder = attemptIo("write to", path, () => Deno.openSync(path));
    try {
      await folder.sync();
    } catch (error) {
      throw ioError(error, "write to", path);
    } finally {
      folder.close();
    }
  },
};

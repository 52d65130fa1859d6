// The folder of one database's files, on this host or on S3.

import { concat } from "../../base/bytes.ts";
import { disk } from "../../fs/disk.ts";
import { exists, folderOf, statOf } from "../../fs/files.ts";
import { makeFolder, publishFile, removeLeftovers } from "../../fs/pending_file.ts";
import { inFolder } from "../../store/location.ts";
import { type Content, isRemote, list, put, read, stat } from "../../store/store.ts";
import { databaseFolderOf } from "./paths.ts";

const SET_GROUP_ID = 0o2000;
const PRIVATE = { file: 0o600, folder: 0o700 };
const SHARED = { file: 0o640, folder: 0o750 };

/** Paths are relative to {@link location}. */
export class Lake {
  readonly location: string;

  /** @param root What the user has named. */
  constructor(private readonly root: string, database: string) {
    this.location = inFolder(root, databaseFolderOf(database));
  }

  /** The names in a folder, sorted, but for hidden ones. A missing folder has none. */
  async namesIn(path = ""): Promise<string[]> {
    const folder = inFolder(this.location, path);
    if (!isRemote(folder) && !exists(folder)) return [];
    return (await list(folder)).map(({ name }) => name).filter((name) => !name.startsWith("."));
  }

  /** For a small file. Undefined if it is missing. */
  async read(path: string): Promise<Uint8Array | undefined> {
    const location = inFolder(this.location, path);
    return await stat(location) && concat(await Array.fromAsync(read(location)));
  }

  /**
   * Makes a file appear whole and durable.
   *
   * @param ifAbsent On S3, write nothing and return false if the file exists.
   */
  async write(path: string, content: Content, ifAbsent = false): Promise<boolean> {
    const location = inFolder(this.location, path);
    if (isRemote(location)) return await put(location, content, { ifAbsent });
    const modes = this.#isShared ? SHARED : PRIVATE;
    await makeFolder(folderOf(location), modes.folder);
    await publishFile(location, content instanceof Uint8Array ? [content] : content, modes.file);
    return true;
  }

  /** Removes the unfinished files that a killed run has left in a folder, and makes the others durable. */
  async settle(path = ""): Promise<void> {
    const folder = inFolder(this.location, path);
    if (isRemote(folder) || !exists(folder)) return;
    removeLeftovers(folder);
    for (let each = folder; each.length > this.root.length;) {
      await disk.syncFolder(each);
      each = folderOf(each);
    }
    await disk.syncFolder(this.root);
  }

  /** A folder that hands its group down to new files is meant to be read by that group. */
  get #isShared(): boolean {
    return exists(this.root) && ((statOf(this.root).mode ?? 0) & SET_GROUP_ID) !== 0;
  }
}

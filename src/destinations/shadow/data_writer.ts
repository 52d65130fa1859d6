// Writes a new data folder durably. The folder is ours, and closed to the account, until all is in
// it, so nothing in it can be swapped for a link meanwhile.

import { disk, type DiskFile } from "../../fs/disk.ts";
import { folderOf, namesIn } from "../../fs/files.ts";
import { WalsieveError } from "../../base/errors.ts";
import { FIXED_FOLDERS } from "./data_paths.ts";
import { type Account, giveTo, makePrivateFolder } from "./ownership.ts";

/** Enough for the file system to commit many files with one write to its journal. */
const MAX_SYNCS = 16;

type Chunks = Iterable<Uint8Array> | AsyncIterable<Uint8Array>;

export class DataWriter {
  /** How much has been written. */
  bytes = 0;

  readonly #root: string;
  readonly #account: Account | undefined;
  readonly #folders = new Set<string>();
  readonly #syncs = new Set<Promise<void>>();
  #failure: unknown;

  private constructor(root: string, account: Account | undefined) {
    this.#root = root;
    this.#account = account;
  }

  static async open(root: string, account: Account | undefined): Promise<DataWriter> {
    await makePrivateFolder(root);
    const [name] = namesIn(root);
    if (name !== undefined) {
      throw new WalsieveError(
        "SHADOW_SETUP",
        `Expected ${root} to be empty, found ${JSON.stringify(name)} in it`,
        "Remove that folder, or choose another state folder",
      );
    }
    const writer = new DataWriter(root, account);
    for (const folder of FIXED_FOLDERS) writer.makeFolder(folder);
    return writer;
  }

  /** Makes a folder and its parents. The path must have passed the allow-list. */
  makeFolder(path: string): void {
    if (path === "." || this.#folders.has(path)) return;
    this.makeFolder(folderOf(path));
    disk.makeFolder(`${this.#root}/${path}`, 0o700);
    giveTo(this.#account, `${this.#root}/${path}`);
    this.#folders.add(path);
  }

  /** Writes a file, even of no chunks. The path must have passed the allow-list. */
  async write(path: string, chunks: Chunks): Promise<void> {
    const atLeastOne = async function* (): AsyncGenerator<Uint8Array> {
      yield new Uint8Array();
      yield* chunks;
    };
    await this.writeIfAny(path, atLeastOne());
  }

  /** Like {@link write}, but with no chunks there is no file, as it has vanished from the server. */
  async writeIfAny(path: string, chunks: Chunks): Promise<void> {
    let file: DiskFile | undefined;
    try {
      for await (const chunk of chunks) {
        if (!file) {
          this.makeFolder(folderOf(path));
          file = disk.open(`${this.#root}/${path}`, { use: "new", mode: 0o600 });
          giveTo(this.#account, `${this.#root}/${path}`);
        }
        file.write(chunk);
        this.bytes += chunk.length;
      }
    } catch (error) {
      file?.close();
      throw error;
    }
    const written = file;
    if (written) await this.#track(written.sync().finally(() => written.close()));
  }

  /** Makes everything durable, and hands the folder to the account. */
  async finish(): Promise<void> {
    for (const folder of this.#folders) {
      await this.#track(disk.syncFolder(`${this.#root}/${folder}`));
    }
    await this.closed();
    if (this.#failure) throw this.#failure;
    giveTo(this.#account, this.#root);
    await disk.syncFolder(this.#root);
  }

  /** Waits until no file is open. It never fails. */
  async closed(): Promise<void> {
    await Promise.all(this.#syncs);
  }

  async #track(sync: Promise<void>): Promise<void> {
    const tracked: Promise<void> = sync
      .catch((error) => void (this.#failure ??= error))
      .finally(() => this.#syncs.delete(tracked));
    this.#syncs.add(tracked);
    if (this.#syncs.size >= MAX_SYNCS) await Promise.race(this.#syncs);
    if (this.#failure) throw this.#failure;
  }
}

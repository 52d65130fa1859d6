// The files of one WAL-G backup, which lie in tar archives that it calls parts. A delta backup has
// some files whole, the changed blocks of others, and of the rest only their names.

import { readStart } from "../archive/read_start.ts";
import { PARTS_FOLDER } from "../archive/repositories/walg.ts";
import { WalsieveError } from "../base/errors.ts";
import { exists, folderOf } from "../fs/files.ts";
import { attemptIo } from "../fs/io_error.ts";
import { BLOCK_BYTES } from "../pg/tar.ts";
import { list } from "../store/store.ts";
import { damaged } from "./faults.ts";
import { applyIncrement, WALG_INCREMENT } from "./increments.ts";
import type { BackupFiles, OnProgress, Wants } from "./kind.ts";
import { TarFiles } from "./tar_files.ts";
import { type FileList, readFileList, type Sentinel } from "./walg_metadata.ts";

const PART_NAME = /^\w+\.tar(\.\w+)?$/;
/** WAL-G lists folders as it does files. Whatever lies at these depths is a file. */
const DATA_FILE =
  /^(global|pg_xact|pg_twophase|pg_multixact\/\w+|(base|pg_tblspc\/\d+\/\w+)\/\d+)\/[^/]+$/;
const TAR_MAGIC = { offset: 257, text: "ustar" };

export class WalgFiles implements BackupFiles {
  private constructor(
    private readonly location: string,
    private readonly parts: ReadonlyMap<string, TarFiles>,
    private readonly listed: FileList,
    private readonly base: BackupFiles | undefined,
  ) {}

  /** @param base The files of the backup that this one is a delta of. */
  static async open(
    location: string,
    { FilesMetadataDisabled, CompressedSize }: Sentinel,
    base: BackupFiles | undefined,
    onProgress: OnProgress | undefined,
  ): Promise<WalgFiles> {
    const folder = `${location}/${PARTS_FOLDER}`;
    const entries = (await list(folder)).filter(({ name }) => PART_NAME.test(name));
    const control = entries.find(({ name }) => name.startsWith("pg_control."));
    if (!control) throw damaged("the part pg_control.tar, found none", folder);
    await refuseEncrypted(`${folder}/${control.name}`);
    // A delta cannot be taken without the list.
    const hasList = !FilesMetadataDisabled || base !== undefined;
    const storedBytes = entries.reduce((sum, { bytes }) => sum + bytes, 0);
    // With no list, nothing else would show that a part is missing.
    if (!hasList && storedBytes < CompressedSize) {
      throw damaged(`parts of ${CompressedSize} bytes in all, found ${storedBytes}`, folder);
    }
    const listed = hasList
      ? await readFileList(`${location}/files_metadata.json`)
      : { files: new Map(), parts: new Map() };
    const parts = entries.map(({ name, bytes }) => {
      const archive = { location: `${folder}/${name}`, bytes, prefix: "", isByTool: true };
      // In a backup that was taken remotely, WAL-G does not close every part.
      return [name, new TarFiles([{ ...archive, mayLackEnd: true }], onProgress)] as const;
    });
    return new WalgFiles(location, new Map(parts), listed, base);
  }

  async copy(wants: Wants, folder: string): Promise<void> {
    const wanted = new Map([...this.listed.files].filter(([path]) => wants(path)));
    const isIncrement: Wants = (path) => wanted.get(path) === "increment";
    const isFromBase: Wants = (path) => (wanted.get(path) ?? "whole") !== "whole";
    if ([...wanted.keys()].some(isFromBase)) await this.base?.copy(isFromBase, folder);
    // Increments have the names of the files that they change, so all is unpacked apart at first.
    const staging = `${folder}/.parts`;
    const unpacked = new Set<string>();
    await this.#unpack(wants, staging, unpacked);
    for (const path of unpacked) {
      const [from, to] = [`${staging}/${path}`, `${folder}/${path}`];
      if (!exists(from)) continue;
      if (!isIncrement(path)) move(from, to);
      else if (!exists(to)) throw this.#lacks(path, "in the backup that this is a delta of");
      else {
        await applyIncrement(WALG_INCREMENT, from, to, `${this.location}/${path}`);
        attemptIo("remove", from, () => Deno.removeSync(from));
      }
    }
    for (const [path, holding] of wanted) {
      if (holding === "unchanged" && !exists(`${folder}/${path}`)) {
        throw this.#lacks(path, "in the backup that this is a delta of");
      }
      const isOwn = holding !== "unchanged" && DATA_FILE.test(path);
      if (isOwn && !unpacked.has(path)) throw this.#lacks(path, `in ${this.#partOf(path)}`);
    }
  }

  /** Reads the parts that may have a wanted file, and adds those files' paths to `unpacked`. */
  async #unpack(wants: Wants, folder: string, unpacked: Set<string>): Promise<void> {
    const takes: Wants = (path) => wants(path) && Boolean(unpacked.add(path));
    for (const [name, files] of this.parts) {
      if (this.listed.parts.get(name)?.some(wants) ?? true) await files.copy(takes, folder);
    }
  }

  #partOf(path: string): string {
    const [name] = [...this.listed.parts].find(([, paths]) => paths.includes(path)) ?? [];
    return name === undefined ? "one of the parts" : `the part ${name}`;
  }

  #lacks(path: string, where: string): WalsieveError {
    return damaged(`${path} ${where}, as files_metadata.json says, found none`, this.location);
  }
}

function move(from: string, to: string): void {
  attemptIo("write", to, () => {
    Deno.mkdirSync(folderOf(to), { recursive: true });
    Deno.renameSync(from, to);
  });
}

/** WAL-G does not record that it has encrypted, and keeps the names. So the smallest part is tried. */
async function refuseEncrypted(location: string): Promise<void> {
  const head = await readStart(location, BLOCK_BYTES).catch((error) => {
    if (error?.code === "ARCHIVE_BAD_COMPRESSION") return new Uint8Array();
    throw error;
  });
  const { offset, text } = TAR_MAGIC;
  if (String.fromCharCode(...head.subarray(offset, offset + text.length)) === text) return;
  throw new WalsieveError(
    "BACKUP_UNREADABLE",
    "Expected a tar archive, found other bytes: the backup is encrypted, or this part is damaged",
    "Unpack it with `wal-g backup-fetch FOLDER NAME`, and name that folder. For its WAL, pass " +
      "--restore-command 'wal-g wal-fetch %f %p'",
    { file: location },
  );
}

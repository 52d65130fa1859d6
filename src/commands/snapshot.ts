// `walsieve snapshot`: a running server's catalogs, saved to a file.

import { exists, folderOf } from "../fs/files.ts";
import { makeFolder } from "../fs/pending_file.ts";
import { readStart } from "../archive/read_start.ts";
import { WalsieveError } from "../base/errors.ts";
import { type Seed, seedMirror, type SeedOptions } from "../seed/seed.ts";
import { SNAPSHOT_FORMAT, writeSnapshot } from "../seed/snapshot.ts";
import { useNativeCrc } from "../wal/crc32c.ts";

/** It replaces an earlier snapshot, as a job that runs every night would, but no other file. */
export async function takeSnapshot(
  conninfo: string,
  path: string,
  options: SeedOptions & { force: boolean },
): Promise<Seed> {
  const start = !options.force && exists(path)
    ? await readStart(path, SNAPSHOT_FORMAT.name.length)
    : undefined;
  if (start?.length && new TextDecoder().decode(start) !== SNAPSHOT_FORMAT.name) {
    const remedy = "Choose another path, or pass --force to replace it";
    throw new WalsieveError(
      "ARCHIVE_CONFLICT",
      "The output exists already, and is no snapshot",
      remedy,
      { file: path },
    );
  }
  await makeFolder(folderOf(path));
  await useNativeCrc();
  const seed = await seedMirror(conninfo, options);
  await writeSnapshot(path, seed.mirror);
  return seed;
}

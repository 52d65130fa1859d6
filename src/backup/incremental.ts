// An incremental backup of PostgreSQL 17 or later, read as pg_combinebackup would join it to the
// backup that it was taken against.
//
// It has every file of the data directory. In place of a relation's file `N`, it may have
// `INCREMENTAL.N`, with the blocks that have changed.

import { exists, folderOf, unlessMissing } from "../fs/files.ts";
import { attemptIo } from "../fs/io_error.ts";
import { damaged } from "./faults.ts";
import { applyIncrement, POSTGRES_INCREMENT } from "./increments.ts";
import type { BackupFiles, Check, Wants } from "./kind.ts";

const PREFIX = /(?<=\/)INCREMENTAL\.(?=[^/]+$)/;
const LABEL = "backup_label";

/** One backup of a chain. */
export interface Link {
  readonly location: string;
  /** Its files as they lie. */
  readonly files: BackupFiles;
  readonly check?: Check;
}

/** @param chain The newest backup first, and a full one last. */
export function combinedFiles(chain: readonly Link[]): BackupFiles {
  return {
    async copy(wants, folder) {
      await copyFrom(chain, wants, folder);
      if (wants(LABEL)) await joinLabels(chain, folder);
    },
  };
}

async function copyFrom(chain: readonly Link[], wants: Wants, folder: string): Promise<void> {
  const [{ location, files, check }, ...earlier] = chain;
  const increments = new Set<string>();
  const takes: Wants = (path) => {
    if (!wants(path.replace(PREFIX, ""))) return false;
    if (PREFIX.test(path)) increments.add(path);
    return true;
  };
  await files.copy(takes, folder);
  await check?.(takes, folder);
  if (increments.size === 0) return;
  // The earlier backup may have increments of the same names.
  const asideOf = (path: string): string => `${folder}/${path}-${chain.length}`;
  for (const path of increments) {
    attemptIo("write", asideOf(path), () => Deno.renameSync(`${folder}/${path}`, asideOf(path)));
  }
  const targets = new Set([...increments].map((path) => path.replace(PREFIX, "")));
  if (earlier.length > 0) await copyFrom(earlier, (path) => targets.has(path), folder);
  for (const path of increments) {
    const [target, origin] = [`${folder}/${path.replace(PREFIX, "")}`, `${location}/${path}`];
    if (!exists(target)) throw damaged("this file in the backup before, found none", origin);
    await applyIncrement(POSTGRES_INCREMENT, asideOf(path), target, origin);
    attemptIo("remove", asideOf(path), () => Deno.removeSync(asideOf(path)));
  }
}

/** Checks that each backup was taken against the next, and leaves the label of a full backup. */
async function joinLabels(chain: readonly Link[], folder: string): Promise<void> {
  const path = `${folder}/${LABEL}`;
  const labels = [readLabel(path)];
  for (const [index, { files }] of chain.slice(1).entries()) {
    await files.copy((each) => each === LABEL, `${folder}/.label-${index}`);
    labels.push(readLabel(`${folder}/.label-${index}/${LABEL}`));
  }
  const field = (index: number, name: string): string | undefined =>
    new RegExp(`^${name}: (\\S+)`, "m").exec(labels[index] ?? "")?.[1];
  for (const [index, { location }] of chain.entries()) {
    const wanted = [field(index, "INCREMENTAL FROM LSN"), field(index, "INCREMENTAL FROM TLI")];
    const found = [field(index + 1, "START WAL LOCATION"), field(index + 1, "START TIMELINE")];
    if (wanted.join() === found.join()) continue;
    const [one, other] = [wanted, found].map(([lsn, timeline]) =>
      lsn === undefined ? "none" : `one from ${lsn} on timeline ${timeline}`
    );
    throw damaged(`as the backup before this ${one}, found ${other}`, `${location}/${LABEL}`);
  }
  const joined = labels[0].replace(/^INCREMENTAL FROM .*\n/gm, "");
  attemptIo("write", folderOf(path), () => Deno.writeTextFileSync(path, joined));
}

function readLabel(path: string): string {
  return unlessMissing(path, Deno.readTextFileSync) ?? "";
}

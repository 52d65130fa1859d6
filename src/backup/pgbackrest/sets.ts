// Lists the backup sets of a pgBackRest repository.

import { archivesOf, findStanzas, holds } from "../../archive/repositories/pgbackrest.ts";
import { SET_LABEL, type Stanza } from "../../archive/repositories/pgbackrest.ts";
import { InfoFile } from "../../archive/repositories/pgbackrest_info.ts";
import { LSN, v } from "../../base/json.ts";
import { stat } from "../../store/store.ts";
import { timeOfUnix } from "../../wal/time.ts";
import type { BackupKind, StoredBackup } from "../kind.ts";
import { parsed, SetFiles } from "./set_files.ts";

/** As backup.info and a manifest both have it. A backup of a stopped server has no WAL positions. */
const SET = v.object({
  "backup-archive-stop": v.nullish(v.pipe(v.string(), v.regex(/^[0-9A-F]{24}$/))),
  "backup-lsn-start": v.nullish(LSN),
  "backup-lsn-stop": v.nullish(LSN),
  "backup-timestamp-stop": v.pipe(v.number(), v.safeInteger()),
  "db-id": v.optional(v.number()),
});

interface FoundSet {
  readonly label: string;
  readonly facts: v.InferOutput<typeof SET>;
  readonly systemId: bigint | undefined;
}

export const findPgBackRest: BackupKind = async (location, entries) => {
  const stanzas = await findStanzas(location, entries);
  if (!stanzas) return undefined;
  const backups: StoredBackup[] = [];
  for (const stanza of stanzas) backups.push(...await backupsOf(stanza));
  return backups.sort((a, b) => Number(b.stopTime! - a.stopTime!));
};

async function backupsOf(stanza: Stanza): Promise<StoredBackup[]> {
  const { backupFolder, archiveId, set } = stanza;
  const sets = set === undefined || set === "latest"
    ? (await listedSets(stanza)).slice(0, set ? 1 : Infinity)
    : await namedSet(stanza, set);
  const archives = await archivesOf(stanza);
  return sets.flatMap(({ label, facts, systemId }) => {
    const own = archives.filter((archive) => archive.systemId === systemId);
    if (archiveId !== undefined && own.length === 0) return [];
    const lastSegment = facts["backup-archive-stop"];
    const location = `${backupFolder}/${label}`;
    return {
      location,
      label,
      walPaths: own.flatMap(({ folders }) => folders),
      systemId,
      server: backupFolder,
      startLsn: facts["backup-lsn-start"] ?? undefined,
      stopLsn: facts["backup-lsn-stop"] ?? undefined,
      timeline: lastSegment ? parseInt(lastSegment.slice(0, 8), 16) : undefined,
      // The time is cut to whole seconds, so the backup is over only a second later.
      stopTime: timeOfUnix((facts["backup-timestamp-stop"] + 1) * 1000),
      openFiles: async (onProgress) =>
        new SetFiles(await readManifest(stanza, label), location, onProgress),
    };
  });
}

/** backup.info lists a set once it is finished. The newest comes first. */
async function listedSets({ name, backupFolder }: Stanza): Promise<FoundSet[]> {
  if (!await holds(backupFolder, "backup.info")) return [];
  const info = await InfoFile.read(`${backupFolder}/backup.info`, name);
  const clusters = info.clusters();
  const sets = Object.entries(info.values("backup:current"));
  return sets.filter(([label]) => SET_LABEL.test(label)).reverse().map(([label, value]) => {
    const facts = parsed(info, SET, value, `set ${label}`);
    return { label, facts, systemId: clusters.get(facts["db-id"] ?? 0)?.systemId };
  });
}

/** A set needs no backup.info. While it is unfinished, it has only the copy of its manifest. */
async function namedSet(stanza: Stanza, label: string): Promise<FoundSet[]> {
  if (!await stat(`${stanza.backupFolder}/${label}/backup.manifest`)) return [];
  const manifest = await readManifest(stanza, label);
  const facts = parsed(manifest, SET, manifest.values("backup"), "the set");
  const systemId = manifest.section("backup:db").get("db-system-id") ?? "";
  return [{ label, facts, systemId: /^\d+$/.test(systemId) ? BigInt(systemId) : undefined }];
}

function readManifest({ name, backupFolder }: Stanza, label: string): Promise<InfoFile> {
  return InfoFile.read(`${backupFolder}/${label}/backup.manifest`, name);
}

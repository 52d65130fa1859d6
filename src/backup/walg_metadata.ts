// The JSON files in which WAL-G describes a backup: see backup_sentinel_dto.go in its source.

import { BACKUP_NAME } from "../archive/repositories/walg.ts";
import { concat } from "../base/bytes.ts";
import { WalsieveError } from "../base/errors.ts";
import { checked, INTEGER, UINT64, v } from "../base/json.ts";
import { read } from "../store/store.ts";
import { timeOfUnix } from "../wal/time.ts";
import { damaged } from "./faults.ts";

/** The list of files takes about 200 bytes for each, so this is some 600,000 files. */
const MAX_JSON_BYTES = 128 * 2 ** 20;
/** These are numbers of 64 bits, which `JSON.parse` would round. */
const WIDE_NUMBER = /("(?:LSN|FinishLSN|DeltaLSN|SystemIdentifier)"\s*:\s*)(\d+)/g;

const SENTINEL = v.object({
  LSN: UINT64,
  FinishLSN: UINT64,
  DeltaFrom: v.nullish(v.pipe(v.string(), v.regex(BACKUP_NAME))),
  DeltaLSN: v.nullish(UINT64),
  SystemIdentifier: v.nullish(UINT64),
  CompressedSize: v.optional(INTEGER, 0),
  FilesMetadataDisabled: v.optional(v.boolean(), false),
  FinishTime: v.optional(v.pipe(
    v.string(),
    v.transform(Date.parse),
    v.safeInteger(),
    // The nanoseconds are cut off, so the backup is over only a millisecond later.
    v.transform((milliseconds) => timeOfUnix(milliseconds + 1)),
  )),
});

const FILES_METADATA = v.object({
  Files: v.record(v.string(), v.object({ IsIncremented: v.boolean(), IsSkipped: v.boolean() })),
  TarFileSets: v.nullish(v.record(v.string(), v.nullable(v.array(v.string())))),
});

/** The file that WAL-G writes last, and that so marks a backup as finished. */
export type Sentinel = v.InferOutput<typeof SENTINEL>;

/** How a backup holds a file: in full, as changed blocks, or not at all since it has not changed. */
export type Holding = "whole" | "increment" | "unchanged";

/** Paths are those in the data directory. */
export interface FileList {
  /** It has folders too, and may lack the control file and the label. */
  readonly files: ReadonlyMap<string, Holding>;
  /** The paths in each archive, by its name. A backup that was taken remotely does not say. */
  readonly parts: ReadonlyMap<string, readonly string[]>;
}

export async function readSentinel(location: string): Promise<Sentinel> {
  return parse((await readText(location)).replace(WIDE_NUMBER, '$1"$2"'), SENTINEL, location);
}

export async function readFileList(location: string): Promise<FileList> {
  const { Files, TarFileSets } = parse(await readText(location), FILES_METADATA, location);
  const files = new Map<string, Holding>();
  for (const [name, { IsIncremented, IsSkipped }] of Object.entries(Files)) {
    files.set(pathOf(name), IsSkipped ? "unchanged" : IsIncremented ? "increment" : "whole");
  }
  const parts = Object.entries(TarFileSets ?? {})
    .map(([part, names]) => [part, (names ?? []).map(pathOf)] as const);
  return { files, parts: new Map(parts) };
}

/** As the tar reader spells it. Most of WAL-G's names start with a slash. */
function pathOf(name: string): string {
  return name.split("/").filter((part) => part !== "" && part !== ".").join("/");
}

async function readText(location: string): Promise<string> {
  const chunks = [];
  let bytes = 0;
  for await (const chunk of read(location)) {
    bytes += chunk.length;
    if (bytes > MAX_JSON_BYTES) {
      throw new WalsieveError(
        "BACKUP_UNREADABLE",
        `Expected at most ${MAX_JSON_BYTES / 2 ** 20} MB of JSON, found more`,
        "Unpack the backup with `wal-g backup-fetch`, and name that folder",
        { file: location },
      );
    }
    chunks.push(chunk);
  }
  return new TextDecoder().decode(concat(chunks));
}

function parse<Schema extends v.GenericSchema>(
  text: string,
  schema: Schema,
  location: string,
): v.InferOutput<Schema> {
  try {
    return checked(schema, JSON.parse(text));
  } catch (error) {
    throw damaged(
      `the JSON of WAL-G 2 or later, found a fault: ${(error as Error).message}`,
      location,
    );
  }
}

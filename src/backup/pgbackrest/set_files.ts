// Reads the files of a pgBackRest set, from wherever its manifest says that each one lies: in this
// set or an earlier one, alone or in a bundle, whole or in blocks.

import { createHash } from "node:crypto";
import { parentOf } from "../../archive/repositories/layout.ts";
import { SET_LABEL } from "../../archive/repositories/pgbackrest.ts";
import type { InfoFile } from "../../archive/repositories/pgbackrest_info.ts";
import { v } from "../../base/json.ts";
import { damaged } from "../faults.ts";
import type { BackupFiles, OnProgress, Wants } from "../kind.ts";
import { copyFiles, type StoredFile } from "../stored_files.ts";
import { readInBlocks } from "./blocks.ts";
import { type Compression, COMPRESSIONS, readPiece } from "./piece.ts";

const COUNT = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
const LABEL = v.pipe(v.string(), v.regex(SET_LABEL));
/** A block's size is stored in these units. */
const BLOCK_UNIT_BYTES = 8192;

const FILE = v.object({
  size: COUNT,
  /** An empty file has none. */
  checksum: v.optional(v.string()),
  "repo-size": v.optional(COUNT),
  /** The earlier set that has it. */
  reference: v.optional(LABEL),
  /** Its bundle's number, and its offset there. */
  bni: v.optional(COUNT),
  bno: v.optional(COUNT, 0),
  /** In a block incremental set: the sizes of a block, of a block's checksum and of the block map. */
  bi: v.optional(COUNT, 0),
  bic: v.optional(COUNT, 6),
  bim: v.optional(COUNT, 0),
});

const SETTINGS = v.object({
  "backup-bundle-raw": v.optional(v.boolean(), false),
  /** The sets that block maps refer to, by their places in this list. */
  "backup-reference": v.pipe(
    v.optional(v.string(), ""),
    v.transform((text) => text.split(",").filter(Boolean)),
    v.array(LABEL),
  ),
  "option-compress": v.boolean(),
  /** Before pgBackRest 2.25 there was only gzip. */
  "option-compress-type": v.optional(v.picklist(COMPRESSIONS)),
});

export class SetFiles implements BackupFiles {
  readonly #settings: v.InferOutput<typeof SETTINGS>;
  readonly #compression: Compression;

  constructor(
    private readonly manifest: InfoFile,
    private readonly folder: string,
    private readonly onProgress?: OnProgress,
  ) {
    const values = { ...manifest.values("backup"), ...manifest.values("backup:option") };
    const settings = this.#settings = parsed(manifest, SETTINGS, values, "the set's options");
    this.#compression = settings["option-compress-type"] ??
      (settings["option-compress"] ? "gz" : "none");
  }

  copy(wants: Wants, folder: string): Promise<void> {
    const files: StoredFile[] = [];
    for (const [name, json] of this.manifest.section("target:file")) {
      // A tablespace's files are named as in the data directory. What links lead to is in pg_data.
      const path = name.replace(/^pg_data\//, "");
      if (!wants(path)) continue;
      if (path.split("/").includes("..")) {
        throw this.manifest.damaged(`a path inside the data directory, found ${name}`);
      }
      files.push(this.#file(name, path, parsed(this.manifest, FILE, JSON.parse(json), name)));
    }
    return copyFiles(files, folder, this.onProgress);
  }

  #file(name: string, path: string, file: v.InferOutput<typeof FILE>): StoredFile {
    const compression = this.#compression;
    const suffix = file.bim > 0 ? ".pgbi" : compression === "none" ? "" : `.${compression}`;
    const locate = (label: string | undefined, bundle: number | undefined): string => {
      const set = label === undefined ? this.folder : `${parentOf(this.folder)}/${label}`;
      return bundle ? `${set}/bundle/${bundle}` : `${set}/${name}${suffix}`;
    };
    const location = locate(file.reference, file.bni);
    const stored = { offset: file.bno, bytes: file["repo-size"] ?? file.size };
    const read = (): AsyncIterable<Uint8Array> => {
      if (file.bim === 0) {
        const isRaw = !!file.bni && this.#settings["backup-bundle-raw"];
        return readPiece({ location, range: file.bni ? stored : undefined, compression, isRaw });
      }
      return readInBlocks({
        location,
        map: { offset: stored.offset + stored.bytes - file.bim, bytes: file.bim },
        blockBytes: file.bi * BLOCK_UNIT_BYTES,
        checksumBytes: file.bic,
        compression,
        locate: (reference, bundle) => {
          const label = this.#settings["backup-reference"].at(reference);
          if (label !== undefined) return locate(label, bundle);
          throw damaged(`a block map that refers to known sets, found set ${reference}`, location);
        },
      });
    };
    return {
      path,
      location,
      bytes: file.size,
      // An empty file is not stored in a set that has bundles.
      read: () => file.size === 0 ? [] : verified(read(), name, file, location),
    };
  }
}

/** A part of an info file or manifest, which must have the schema's shape. */
export function parsed<Schema extends v.GenericSchema>(
  info: InfoFile,
  schema: Schema,
  value: unknown,
  what: string,
): v.InferOutput<Schema> {
  const { success, output, issues } = v.safeParse(schema, value);
  if (success) return output;
  const [{ received, path }] = issues;
  throw info.damaged(`a known form of ${path?.[0].key ?? "entry"} for ${what}, found ${received}`);
}

async function* verified(
  chunks: AsyncIterable<Uint8Array>,
  name: string,
  { size, checksum }: v.InferOutput<typeof FILE>,
  location: string,
): AsyncGenerator<Uint8Array> {
  const hash = createHash("sha1");
  let bytes = 0;
  for await (const chunk of chunks) {
    bytes += chunk.length;
    if (bytes > size) break;
    hash.update(chunk);
    yield chunk;
  }
  if (bytes !== size) {
    throw damaged(`${size} bytes of ${name}, found ${bytes > size ? "more" : bytes}`, location);
  }
  const found = hash.digest("hex");
  if (found === checksum) return;
  throw damaged(`the SHA-1 ${checksum} of ${name}, as in the manifest, found ${found}`, location);
}

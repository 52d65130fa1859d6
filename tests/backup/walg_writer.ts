// Writes backups in WAL-G's layout, from plain ones. WAL-G itself is in no registry that the tests can
// reach, so this follows its source: bundle.go, incremental_page_reader.go and backup_sentinel_dto.go.

import { Buffer } from "node:buffer";
import { dirname } from "node:path";
import { concat, viewOf } from "../../src/base/bytes.ts";
import { namesIn } from "../../src/fs/files.ts";
import { parseLsn } from "../../src/wal/lsn.ts";
import { run } from "../../tools/process.ts";
import { compress, COMPRESSORS } from "../support/compression.ts";
import type { Files } from "../support/fixtures.ts";

const PAGE = 8192;
const FILES_IN_A_PART = 300;

export interface Pushed {
  readonly name: string;
  readonly folder: string;
  readonly startLsn: bigint;
  readonly files: Files;
}

export interface PushOptions {
  /** The compression's suffix, or nothing. */
  readonly suffix: string;
  readonly base?: Pushed;
  /** As through a replication connection: no leading slashes, no list of parts, and no end marks. */
  readonly isRemote?: boolean;
  readonly hasNoMetadata?: boolean;
}

/** Every file of a data directory and its tablespaces, by its path. */
export function filesOf(data: string, prefix = ""): Files {
  const files: Files = {};
  for (const name of namesIn(data).filter((each) => !/^(pg_wal|backup_manifest)$/.test(each))) {
    const path = `${data}/${name}`;
    if (Deno.statSync(path).isDirectory) Object.assign(files, filesOf(path, `${prefix}${name}/`));
    else files[prefix + name] = Deno.readFileSync(path);
  }
  return files;
}

export async function pushWal(prefix: string, archive: string, suffix: string) {
  for (const name of namesIn(archive)) {
    await store(`${prefix}/wal_005/${name}`, Deno.readFileSync(`${archive}/${name}`), suffix);
  }
}

/** @param stopLsn Where the backup's WAL ends. */
export async function pushBackup(
  prefix: string,
  files: Files,
  stopLsn: bigint,
  { suffix, base, isRemote, hasNoMetadata }: PushOptions,
): Promise<Pushed> {
  const label = new TextDecoder().decode(files.backup_label);
  const [, start, segment] = /START WAL LOCATION: (\S+) \(file (\w+)\)/.exec(label)!;
  const startLsn = parseLsn(start)!;
  const name = `base_${segment}${base ? `_D_${base.name.slice(5, 29)}` : ""}`;
  const folder = `${prefix}/basebackups_005/${name}`;
  const nameOf = (path: string) => isRemote ? path : `/${path}`;
  const { "global/pg_control": control, backup_label, ...rest } = files;
  const Files: Record<string, object> = {};
  const stored: [string, Uint8Array][] = [];
  for (const [path, bytes] of Object.entries(rest)) {
    const before = base?.files[path];
    const IsSkipped = before !== undefined && Buffer.compare(before, bytes) === 0;
    const IsIncremented = before !== undefined && !IsSkipped && bytes.length > 0 &&
      /^(base|pg_tblspc)\/.*\/\d+(\.\d+)?$/.test(path);
    const entry = { MTime: "2026-01-01T00:00:00.123456789Z", UpdatesCount: 0 };
    Files[nameOf(path)] = { IsIncremented, IsSkipped, ...entry };
    Files[nameOf(dirname(path))] = { IsIncremented: false, IsSkipped: false, ...entry };
    if (IsSkipped) continue;
    stored.push([nameOf(path), IsIncremented ? incrementOf(bytes, base!.startLsn) : bytes]);
  }
  const parts: Record<string, [string, Uint8Array][]> = {
    backup_label: [["backup_label", backup_label]],
  };
  for (let at = 0; at < stored.length; at += FILES_IN_A_PART) {
    parts[`part_00${1 + at / FILES_IN_A_PART}`] = stored.slice(at, at + FILES_IN_A_PART);
  }
  const TarFileSets = Object.fromEntries(
    Object.entries(parts).map((
      [part, entries],
    ) => [`${part}.tar${suffix}`, entries.map(([path]) => path)]),
  );
  parts.pg_control = [[nameOf("global/pg_control"), control]];
  let CompressedSize = 0;
  for (const [part, entries] of Object.entries(parts)) {
    const tar = await tarOf(entries, !isRemote);
    CompressedSize += await store(`${folder}/tar_partitions/${part}.tar`, tar, suffix);
  }
  if (!hasNoMetadata) {
    const metadata = isRemote ? { Files } : { Files, TarFileSets };
    Deno.writeTextFileSync(`${folder}/files_metadata.json`, JSON.stringify(metadata));
  }
  const sentinel = {
    LSN: startLsn,
    ...base &&
      { DeltaLSN: base.startLsn, DeltaFrom: base.name, DeltaFullName: base.name, DeltaCount: 1 },
    FinishLSN: stopLsn,
    SystemIdentifier: viewOf(control).getBigUint64(0, true),
    CompressedSize,
    FilesMetadataDisabled: hasNoMetadata,
    ChkpNum: null,
    Version: 2,
    FinishTime: new Date().toJSON().replace("Z", "456789Z"),
  };
  const text = JSON.stringify(
    sentinel,
    (_, value) => typeof value === "bigint" ? `#${value}` : value,
  );
  Deno.writeTextFileSync(`${folder}_backup_stop_sentinel.json`, text.replace(/"#(\d+)"/g, "$1"));
  return { name, folder, startLsn, files };
}

/** The pages that are new, or have changed since an LSN. */
export function incrementOf(file: Uint8Array, since: bigint) {
  const view = viewOf(file);
  const blocks = Array.from({ length: file.length / PAGE }, (_, block) => block).filter((block) => {
    const [high, low] = [0, 4].map((at) => BigInt(view.getUint32(block * PAGE + at, true)));
    return (high << 32n | low) >= since || view.getUint16(block * PAGE + 14, true) === 0;
  });
  return concat([
    Buffer.from("wi1\x55", "latin1"),
    new Uint8Array(BigUint64Array.of(BigInt(file.length)).buffer),
    new Uint8Array(Uint32Array.of(blocks.length, ...blocks).buffer),
    ...blocks.map((block) => file.subarray(block * PAGE, (block + 1) * PAGE)),
  ]);
}

async function tarOf(entries: [string, Uint8Array][], hasEnd: boolean) {
  const folder = Deno.makeTempDirSync({ prefix: "walsieve-test-" });
  for (const [path, bytes] of entries) {
    Deno.mkdirSync(dirname(`${folder}/${path}`), { recursive: true });
    Deno.writeFileSync(`${folder}/${path}`, bytes);
  }
  const slash = entries[0][0].startsWith("/") ? ["-P", "--transform=s,^,/,"] : [];
  const paths = entries.map(([path]) => path.replace(/^\//, ""));
  const { bytes } = await run("tar", ["-c", "--format=ustar", "-b1", ...slash, ...paths], {
    cwd: folder,
  });
  Deno.removeSync(folder, { recursive: true });
  const padding = -entries.at(-1)![1].length & 511;
  return hasEnd ? bytes : bytes.subarray(0, -1024 - padding);
}

async function store(path: string, bytes: Uint8Array, suffix: string) {
  const content = suffix === "" ? bytes : await compress(COMPRESSORS[suffix], bytes);
  Deno.mkdirSync(dirname(path), { recursive: true });
  Deno.writeFileSync(path + suffix, content);
  return content.length;
}

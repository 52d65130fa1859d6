// Checks files against the `backup_manifest` that pg_basebackup writes.

import { createHash } from "node:crypto";
import { ByteSource } from "../archive/byte_source.ts";
import { linesOf } from "../archive/text_lines.ts";
import { unlessMissing } from "../fs/files.ts";
import { stat } from "../store/store.ts";
import { crc32c, useNativeCrc } from "../wal/crc32c.ts";
import { damaged } from "./faults.ts";
import type { Check } from "./kind.ts";
import { Pacer } from "./pacer.ts";

/** The server writes each file on a line of its own. A path that needs escapes is never wanted. */
const FILE_LINE = /^\{ "Path": "([^"\\]+)", "Size": (\d+),/;
const CHECKSUM = /"Checksum-Algorithm": "(CRC32C|SHA(?:224|256|384|512))", "Checksum": "(\w+)"/;
/** Below this size, loading the CRC addon takes longer than it saves. */
const NATIVE_CRC_BYTES = 32 * 2 ** 20;
/** These are edited in a backup that is to be started, and hold no data. */
const CONFIGURATION = /\.conf$/;

/** Gives the check for the backup that has this manifest. It passes if there is no manifest. */
export function manifestCheck(manifest: string): Check {
  return async (wants, folder) => {
    // A server that has run on the backup has changed its files, and has taken the label away.
    if (!await stat(`${folder}/backup_label`) || !await stat(manifest)) return;
    for await (const lines of linesOf(manifest)) {
      for (const line of lines) {
        const [, path, size] = FILE_LINE.exec(line) ?? [];
        if (path === undefined || !wants(path) || CONFIGURATION.test(path)) continue;
        const [, algorithm, checksum] = CHECKSUM.exec(line) ?? [];
        await checkFile(`${folder}/${path}`, Number(size), algorithm, checksum);
      }
    }
  };
}

async function checkFile(
  path: string,
  bytes: number,
  algorithm: string | undefined,
  checksum: string | undefined,
): Promise<void> {
  const size = unlessMissing(path, Deno.statSync)?.size;
  if (size !== bytes) {
    const found = size === undefined ? "no file" : size;
    throw damaged(`the ${bytes} bytes that backup_manifest lists, found ${found}`, path);
  }
  if (algorithm === undefined) return;
  if (algorithm === "CRC32C" && bytes > NATIVE_CRC_BYTES) await useNativeCrc();
  const found = await checksumOf(path, algorithm);
  if (found === checksum) return;
  throw damaged(`the ${algorithm} ${checksum} that backup_manifest lists, found ${found}`, path);
}

async function checksumOf(path: string, algorithm: string): Promise<string> {
  const hash = algorithm === "CRC32C" ? undefined : createHash(algorithm.toLowerCase());
  const pacer = new Pacer();
  const source = await ByteSource.open(path);
  let crc = 0;
  try {
    for await (const chunk of source.drain()) {
      if (hash) hash.update(chunk);
      else crc = crc32c(chunk, crc);
      if (pacer.isDue) await pacer.report(0, 0);
    }
  } finally {
    source.close();
  }
  // The manifest has the bytes of the CRC as they lie in memory, the lowest first.
  return hash?.digest("hex") ?? crc.toString(16).padStart(8, "0").match(/../g)!.reverse().join("");
}

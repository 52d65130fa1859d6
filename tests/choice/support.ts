// A marker that only excluded columns hold, and searches for it.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { readdirSync, readFileSync, statSync } from "node:fs";

export const SECRET = "s3cr3t-mark";
/** SQL for a value with the marker that is stored out of line, if its column is not compressed. */
export const LONG_SECRET = `repeat('${SECRET}', 1000)`;

export function assertClean(content: string | Uint8Array, where: string) {
  const bytes = Buffer.from(content as Uint8Array);
  const at = bytes.indexOf(SECRET);
  const context = bytes.toString("utf8", Math.max(0, at - 100), at + 40);
  assert(at < 0, `${where} has ${JSON.stringify(context)}`);
}

export function assertCleanFolder(folder: string) {
  const names = readdirSync(folder, { recursive: true, encoding: "utf8" });
  assert(names.length > 0);
  for (const path of names.map((name) => `${folder}/${name}`)) {
    if (statSync(path, { throwIfNoEntry: false })?.isFile()) assertClean(readFileSync(path), path);
  }
}

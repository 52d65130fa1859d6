// The WAL in fixtures/, and folders to put WAL in.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { gunzipSync } from "node:zlib";
import { concat } from "../../src/base/bytes.ts";
import { fromRoot } from "../../tools/root.ts";

/** Only rows and messages carry this, so it must never reach filtered output. */
export const MARKER = "CANARY_IN_THE_MINE";
export const MEGABYTE = 2 ** 20;

/** Contents by file name, in the order of the names. */
export type Files = Record<string, Uint8Array>;

export function fixtureFolder(major: number) {
  return fromRoot(`fixtures/wal/${major}`);
}

/** A major's sample segments, decompressed. */
export function fixtureFiles(major: number): Files {
  return Object.fromEntries(
    Object.entries(readFolder(fixtureFolder(major)))
      .map(([name, bytes]) => [name.replace(".gz", ""), new Uint8Array(gunzipSync(bytes))]),
  );
}

export function joined(files: Files) {
  return concat(Object.values(files));
}

/** The files that have a segment's plain name. */
export function segmentsOf(files: Files): Files {
  return Object.fromEntries(Object.entries(files).filter(([name]) => /^[0-9A-F]{24}$/.test(name)));
}

/** A folder's files, hidden ones included. A folder that is not there has none. */
export function readFolder(folder: string): Files {
  try {
    const names = [...Deno.readDirSync(folder)].filter(({ isFile }) => isFile).map((f) => f.name);
    return Object.fromEntries(names.sort().map((n) => [n, Deno.readFileSync(`${folder}/${n}`)]));
  } catch (error) {
    if (error instanceof Deno.errors.NotFound) return {};
    throw error;
  }
}

/** A temporary folder that hands out paths inside itself. */
export class Scratch implements Disposable {
  readonly root = Deno.makeTempDirSync({ prefix: "walsieve-test-" });
  #count = 0;

  /** A path that nothing has yet. */
  path() {
    return `${this.root}/p${this.#count++}`;
  }

  /** A new folder with these files. Their names may have subfolders. */
  folder(files: Files = {}) {
    const folder = this.path();
    Deno.mkdirSync(folder);
    for (const [name, bytes] of Object.entries(files)) {
      Deno.mkdirSync(`${folder}/${name}`.replace(/[^/]*$/, ""), { recursive: true });
      Deno.writeFileSync(`${folder}/${name}`, bytes);
    }
    return folder;
  }

  [Symbol.dispose]() {
    Deno.removeSync(this.root, { recursive: true });
  }
}

export function holdsText(bytes: Uint8Array, text: string) {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).includes(text);
}

/** Names the first difference, where `deepEqual` would print megabytes. */
export function assertSameBytes(actual: Uint8Array, expected: Uint8Array, label = "bytes") {
  if (Buffer.compare(actual, expected) === 0) return;
  assert.equal(actual.length, expected.length, `${label}: ${actual.length} of ${expected.length}`);
  const at = actual.findIndex((byte, index) => byte !== expected[index]);
  assert.fail(`${label}: expected ${expected[at]} at offset ${at}, found ${actual[at]}`);
}

export function assertSameFiles(actual: Files, expected: Files) {
  assert.deepEqual(Object.keys(actual), Object.keys(expected));
  for (const name in expected) assertSameBytes(actual[name], expected[name], name);
}

// Where a built module is kept, and how to recognise one without loading it.

import { Buffer } from "node:buffer";
import { ioError } from "../../../fs/io_error.ts";
import { WalsieveError } from "../../../base/errors.ts";
import { buildCommand, type Identity, mismatchOf } from "./protocol.ts";

/** `walsieve_marker` in walsieve.c. */
const MARKER = /walsieve-module protocol=(\d+) major=(\d+);/;

/** How a file opens if it is ELF, 64-bit Mach-O or universal Mach-O. */
const LIBRARY_MAGICS = ["7f454c46", "cffaedfe", "cafebabe"];

/** Far more than a module takes even with debugging symbols. A larger file is not read. */
const MAX_BYTES = 16 * 2 ** 20;

/** Where the module of a major is built to and looked for, unless a path is given. */
export function defaultModulePath(major: number): string {
  const [data, home] = [Deno.env.get("XDG_DATA_HOME"), Deno.env.get("HOME")];
  // The XDG specification has a relative path ignored.
  const folder = data?.startsWith("/") ? data : home && `${home}/.local/share`;
  if (folder) return `${folder}/walsieve/module-${major}.so`;
  throw new WalsieveError(
    "TOAST_MODULE",
    "The module has no default place: expected XDG_DATA_HOME or HOME to be set, found neither",
    "Set one of them, or give the module's path",
  );
}

/**
 * The bytes of a module that suits this major and this walsieve.
 *
 * @param path Undefined stands for {@link defaultModulePath}.
 * @param pgBin The user's `--pg-bin`, if any, for the command in the remedy.
 */
export async function readModule(
  path: string | undefined,
  major: number,
  pgBin?: string,
): Promise<Uint8Array> {
  const file = path ?? defaultModulePath(major);
  const unusable = (problem: string, remedy: string): WalsieveError =>
    new WalsieveError("TOAST_MODULE", `Cannot use the module at ${file}: ${problem}`, remedy);
  const rebuild = `Run \`${buildCommand(major, path, pgBin)}\``;
  const found = await examine(file);
  if (found === "nothing") throw unusable("expected a file, found none", rebuild);
  if (found === "other") {
    throw unusable(
      "expected walsieve's module, found something else",
      // The build would not replace what is at that path.
      `Run \`${buildCommand(major, undefined, pgBin)}\` and use the file that it names`,
    );
  }
  const mismatch = mismatchOf(found, major);
  if (mismatch) throw unusable(mismatch, rebuild);
  return found.bytes;
}

/** What is at a path: a module of any version, something else, or nothing. */
export async function examine(
  path: string,
): Promise<Identity & { readonly bytes: Uint8Array } | "other" | "nothing"> {
  let bytes: Uint8Array;
  try {
    const { isFile, size } = await Deno.stat(path);
    if (!isFile || size > MAX_BYTES) return "other";
    bytes = await Deno.readFile(path);
  } catch (error) {
    if (error instanceof Deno.errors.NotFound) return "nothing";
    throw ioError(error, "read", path);
  }
  const buffer = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  const marker = MARKER.exec(buffer.toString("latin1"));
  if (!marker || !LIBRARY_MAGICS.includes(buffer.toString("hex", 0, 4))) return "other";
  return { protocol: Number(marker[1]), major: Number(marker[2]), bytes };
}

// Reads the server's `lc_monetary` from the configuration files in a data directory or backup.

import { dirname, isAbsolute, join } from "node:path";
import type { Mirror } from "../catalog/mirror.ts";
import type { WalOrigin } from "./backup_wal.ts";
import { DataFolder } from "./data_folder.ts";
import { restoreMirror } from "./restore.ts";
import type { Narrow } from "./snapshot.ts";

/** A name, an optional `=`, and a value that is quoted or is one word. */
const SETTING = /^\s*([\w.]+)\s*=?\s*(?:'((?:[^'\\]|\\.|'')*)'|([^\s#']+))/;
/** How `postmaster.opts` shows `-c lc_monetary=NAME` and `--lc-monetary=NAME`. */
const OPTION = /"(?:-c|--)?lc[_-]monetary=([^"]*)"/gi;
/** `CONF_FILE_MAX_DEPTH`: how deep PostgreSQL lets includes nest. */
const MAX_DEPTH = 10;

/** Like `restoreMirror`, and also takes `lc_monetary` from the folder's configuration files. */
export async function restoreConfigured(
  path: string,
  wal: WalOrigin,
  narrow: Narrow,
): Promise<Mirror> {
  const mirror = await restoreMirror(path, wal, narrow);
  mirror.monetary = { serverLocale: new Configuration(new DataFolder(path)).locale };
  return mirror;
}

/** Whether a file is named as configuration files mostly are. */
export function isConfiguration(file: string): boolean {
  return file.endsWith(".conf");
}

/** The configuration files that a folder needs, as far as those that it already has include them. */
export function configurationPaths(folder: DataFolder): string[] {
  return [...new Configuration(folder).paths];
}

class Configuration {
  /** Undefined if a file that is not in the folder may override it. */
  locale: string | undefined = "C";
  /** The files that have been looked for. */
  readonly paths = new Set<string>();
  readonly #folder: DataFolder;

  /** Later settings override earlier ones, and the command line overrides the files. */
  constructor(folder: DataFolder) {
    this.#folder = folder;
    this.#include("include", "postgresql.conf", 0);
    this.#include("include_if_exists", "postgresql.auto.conf", 0);
    for (const [, name] of this.#read("postmaster.opts")?.matchAll(OPTION) ?? []) {
      this.locale = name;
    }
  }

  #include(directive: string, path: string, depth: number): void {
    // A file outside the folder is on the source's host, and this host's may differ.
    if (isAbsolute(path) || path.split("/")[0] === ".." || depth > MAX_DEPTH) {
      this.locale = undefined;
    } else if (directive === "include_dir") {
      const names = this.#folder.list(path).filter(({ isDirectory }) => !isDirectory)
        .map(({ name }) => name).filter((name) => isConfiguration(name) && !name.startsWith("."));
      for (const name of names.sort()) this.#include("include", join(path, name), depth);
    } else {
      const text = this.#read(path);
      if (text !== undefined) this.#parse(text, dirname(path), depth);
      else if (directive === "include") this.locale = undefined;
    }
  }

  #parse(text: string, folder: string, depth: number): void {
    for (const line of text.split("\n")) {
      const [, key = "", quoted, bare] = SETTING.exec(line) ?? [];
      const name = key.toLowerCase();
      const value = bare ?? quoted?.replace(/\\(.)|'(')/g, "$1$2");
      if (name === "lc_monetary") this.locale = value;
      else if (["include", "include_if_exists", "include_dir"].includes(name)) {
        this.#include(name, isAbsolute(value) ? value : join(folder, value), depth + 1);
      }
    }
  }

  #read(path: string): string | undefined {
    this.paths.add(path);
    const bytes = this.#folder.read(path);
    return bytes && new TextDecoder().decode(bytes);
  }
}

// Reads pgBackRest's info files and manifests: sections of `key=JSON` lines, with a SHA-1 of them all.

import { WalsieveError } from "../../base/errors.ts";
import { forShell } from "../../base/wording.ts";
import { stat } from "../../store/store.ts";
import { linesOf } from "../text_lines.ts";

/** How OpenSSL begins what it encrypts. */
const ENCRYPTED = "Salted__";
/** `REPOSITORY_FORMAT`, which has been the same since pgBackRest 1.00. */
const FORMAT = "5";

/** The values stay JSON text, since some have numbers of 64 bits, and most are never looked at. */
export class InfoFile {
  readonly #sections = new Map<string, Map<string, string>>();

  private constructor(readonly location: string) {}

  /** Like pgBackRest, this turns to the file's `.copy` if the file is missing or damaged. */
  static async read(location: string, stanza: string): Promise<InfoFile> {
    try {
      return await new InfoFile(location).#load(stanza);
    } catch (error) {
      const copy = `${location}.copy`;
      if (!(error instanceof WalsieveError) || !await stat(copy)) throw error;
      return await new InfoFile(copy).#load(stanza).catch(() => Promise.reject(error));
    }
  }

  section(name: string): ReadonlyMap<string, string> {
    return this.#sections.get(name) ?? new Map();
  }

  /** A section as an object. */
  values(name: string): Record<string, unknown> {
    const entries = Array.from(this.section(name), ([key, json]) => [key, JSON.parse(json)]);
    return Object.fromEntries(entries);
  }

  /** The clusters that the stanza has had, by pgBackRest's number for each. */
  clusters(): Map<number, { systemId: bigint; version: string }> {
    return new Map(Array.from(this.section("db:history"), ([id, json]) => {
      // archive.info has the first name, and backup.info the second.
      const systemId = /"db-(?:id|system-id)":(\d+)/.exec(json)?.[1];
      const version = /"db-version":"([\d.]+)"/.exec(json)?.[1];
      if (!systemId || !version) throw this.damaged(`a system identifier for cluster ${id}`);
      return [Number(id), { systemId: BigInt(systemId), version }];
    }));
  }

  damaged(expected: string, line?: number): WalsieveError {
    return new WalsieveError(
      "BACKUP_DAMAGED",
      `Expected ${expected}`,
      "Use another backup, or another copy of the repository",
      { file: this.location, line },
    );
  }

  async #load(stanza: string): Promise<InfoFile> {
    let section: Map<string, string> | undefined;
    let number = 0;
    for await (const lines of linesOf(this.location)) {
      for (const line of lines) {
        if (++number === 1 && line.startsWith(ENCRYPTED)) throw encrypted(this.location, stanza);
        if (line.startsWith("[")) {
          const name = line.slice(1, -1);
          section = this.#sections.get(name) ?? new Map();
          this.#sections.set(name, section);
        } else if (line !== "") {
          const pair = splitPair(line);
          if (!section || !pair) throw this.damaged("a section or a key and its value", number);
          section.set(...pair);
        }
      }
    }
    await this.#verify();
    return this;
  }

  /** The checksum is that of the whole file as one JSON object, less the checksum itself. */
  async #verify(): Promise<void> {
    const { createHash } = await import("node:crypto");
    const hash = createHash("sha1");
    let separator = "{";
    for (const [name, section] of this.#sections) {
      separator += `"${name}":{`;
      for (const [key, json] of section) {
        if (key === "backrest-checksum") continue;
        hash.update(`${separator}${JSON.stringify(key)}:${json}`, "latin1");
        separator = ",";
      }
      separator = "},";
    }
    const found = `"${hash.update("}}").digest("hex")}"`;
    const stated = this.section("backrest").get("backrest-checksum");
    if (stated === undefined) throw this.damaged("a checksum at the file's end, found none");
    if (stated !== found) throw this.damaged(`the checksum ${stated}, found ${found}`);
    const format = this.section("backrest").get("backrest-format");
    if (format === FORMAT) return;
    throw new WalsieveError(
      "BACKUP_UNREADABLE",
      `Expected a pgBackRest repository of format ${FORMAT}, found ${format}`,
      "Restore the backup with pgbackrest, and read the WAL with --restore-command",
      { file: this.location },
    );
  }
}

/** A key may have `=` in it, so the value starts after the first one that leaves JSON. */
function splitPair(line: string): [key: string, json: string] | undefined {
  for (let at = line.indexOf("="); at > 0; at = line.indexOf("=", at + 1)) {
    try {
      JSON.parse(line.slice(at + 1));
      return [line.slice(0, at), line.slice(at + 1)];
    } catch {
      // The next one may.
    }
  }
  return undefined;
}

function encrypted(file: string, stanza: string): WalsieveError {
  const tool = `pgbackrest --stanza=${forShell(stanza)}`;
  return new WalsieveError(
    "BACKUP_UNREADABLE",
    "This pgBackRest repository is encrypted, so only pgBackRest can read it",
    `Make two empty folders, restore a backup into them with \`${tool} restore --pg1-path=DIR ` +
      "--tablespace-map-all=DIR2`, and name DIR as the backup, with no server started on it. " +
      `For the WAL, pass --restore-command "${tool} archive-get --pg1-path=DIR %f %p"`,
    { file },
  );
}

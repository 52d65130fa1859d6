// The tar archives that WAL-G and barman-cloud write with their languages' libraries. Beyond what the
// server writes, they have names that start with a slash, and POSIX's and GNU's extended headers.

import { concat } from "../base/bytes.ts";
import { badReply } from "../pg/reply.ts";
import { BLOCK_BYTES, parseTarFields, type TarHeader, TarReader } from "../pg/tar.ts";

/** Type flags. The content of the first three describes the entries that follow. */
const Flag = { pax: "x", longName: "L", skipped: ["g", "K"], files: ["0", "", "7"] };
const MAX_EXTENSION_BYTES = 64 * 1024;

export class ToolTarReader extends TarReader {
  /** Gives only files. Folders and links are passed over. */
  override async readHeader(): Promise<TarHeader | undefined> {
    let extended = new Map<string, string>();
    for (let fields; (fields = parseTarFields(await this.readBlock()));) {
      const { flag, prefix, name, size } = fields;
      if (flag === Flag.pax) extended = parsePax(await this.#readExtension(size));
      else if (flag === Flag.longName) {
        extended.set("path", decode(await this.#readExtension(size)).split("\0")[0]);
      } else if (Flag.skipped.includes(flag)) await this.#readExtension(size);
      else if (Flag.files.includes(flag)) {
        return fileHeader(
          extended.get("path") ?? `${prefix}/${name}`,
          extended.get("size") ?? size,
        );
      } else if (/^[1-6]$/.test(flag)) extended = new Map();
      else throw badReply(`a file, folder or link at ${name}`, `type ${flag}`);
    }
    return undefined;
  }

  async #readExtension(size: number): Promise<Uint8Array> {
    if (size > MAX_EXTENSION_BYTES) throw badReply("a short extended header", size);
    const blocks = [];
    for (let at = 0; at < size; at += BLOCK_BYTES) blocks.push(await this.readBlock());
    return concat(blocks).subarray(0, size);
  }
}

function fileHeader(name: string, size: string | number): TarHeader {
  const parts = name.split("/").filter((part) => part !== "" && part !== ".");
  if (parts.length === 0 || parts.includes("..") || name.includes("\0")) {
    throw badReply("a path inside the data folder", name);
  }
  if (!/^\d{1,15}$/.test(`${size}`)) throw badReply(`the size of ${name}`, size);
  return { path: parts.join("/"), type: "file", size: Number(size) };
}

/** Each record is `LENGTH KEY=VALUE` and a newline. The length counts all of that. */
function parsePax(bytes: Uint8Array): Map<string, string> {
  const values = new Map<string, string>();
  for (let at = 0; at < bytes.length;) {
    const length = parseInt(decode(bytes.subarray(at, at + 8)));
    const record = /^\d+ ([^=]+)=(.*)\n$/s.exec(decode(bytes.subarray(at, at + length)));
    if (!record || !(length > 0)) throw badReply("a record of an extended header", "other bytes");
    values.set(record[1], record[2]);
    at += length;
  }
  return values;
}

function decode(bytes: Uint8Array): string {
  return new TextDecoder().decode(bytes);
}

// The private folder into which a seed copies files. Nothing there needs to outlast the process.

import { folderOf } from "../fs/files.ts";
import { ioError } from "../fs/io_error.ts";
import type { TarEntry } from "../pg/tar.ts";

export async function unpackFile(path: string, { size, body }: TarEntry): Promise<void> {
  await writeScratchFile(path, size === 0 ? [new Uint8Array()] : body);
}

/** Returns the file's size. If there is no chunk at all, no file is made. */
export async function writeScratchFile(
  path: string,
  chunks: AsyncIterable<Uint8Array> | Iterable<Uint8Array>,
): Promise<number> {
  let file: Deno.FsFile | undefined;
  let size = 0;
  try {
    for await (const chunk of chunks) {
      if (!file) Deno.mkdirSync(folderOf(path), { recursive: true });
      file ??= Deno.openSync(path, { write: true, create: true, truncate: true });
      for (let at = 0; at < chunk.length;) at += file.writeSync(chunk.subarray(at));
      size += chunk.length;
    }
    return size;
  } catch (error) {
    throw ioError(error, "write", path);
  } finally {
    file?.close();
  }
}

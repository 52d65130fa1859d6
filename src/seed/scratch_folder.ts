import { ioError } from "../fs/io_error.ts";
import { folderOf } from "../fs/files.ts";

/** Writes a file of a seed's private copy. Nothing there needs to outlast the process. */
export async function writeScratchFile(
  path: string,
  chunks: AsyncIterable<Uint8Array> | Iterable<Uint8Array>,
): Promise<void> {
  let file: Deno.FsFile | undefined;
  try {
    for await (const chunk of chunks) {
      // Opened late, so that a file that has vanished from the server is absent here too.
      if (!file) Deno.mkdirSync(folderOf(path), { recursive: true });
      file ??= Deno.openSync(path, { write: true, create: true, truncate: true });
      for (let at = 0; at < chunk.length;) at += file.writeSync(chunk.subarray(at));
    }
  } catch (error) {
    throw ioError(error, "write", path);
  } finally {
    file?.close();
  }
}

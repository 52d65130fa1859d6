import { WalsieveError } from "../base/errors.ts";
import { attemptIo, ioError } from "../fs/io_error.ts";
import { isRemote, read } from "./store.ts";

/** Runs `work` on a file, or on a private copy of an object. Its errors name the location. */
export async function withLocalCopy<Result>(
  location: string,
  work: (path: string) => Result,
): Promise<Awaited<Result>> {
  if (!isRemote(location)) return await work(location);
  const make = (): string => Deno.makeTempFileSync({ prefix: "walsieve-" });
  const path = attemptIo("make a file in", "the temporary folder", make);
  try {
    await Deno.writeFile(path, ReadableStream.from(read(location)));
    return await work(path);
  } catch (error) {
    if (error instanceof WalsieveError && error.position.file === path) {
      error.position.file = location;
    }
    throw ioError(error, "write", path);
  } finally {
    Deno.removeSync(path);
  }
}

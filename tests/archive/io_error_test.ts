import assert from "node:assert/strict";
import { ioError } from "../../src/fs/io_error.ts";
import { WalsieveError } from "../../src/base/errors.ts";

Deno.test("an error of the operating system names the path, the reason and a remedy", async () => {
  const folder = import.meta.dirname!;
  const cases = [
    [`${folder}/missing/file`, "no such file or directory", /Check the path/],
    [folder, "is a directory", /Name a file/],
    ["/dev/full", "no space left on device", /Free some space/],
  ] as const;
  for (const [path, reason, remedy] of cases) {
    const error = await Deno.writeTextFile(path, "x").catch((cause) =>
      ioError(cause, "write", path)
    );
    assert(error instanceof WalsieveError);
    assert.deepEqual([error.code, error.message], ["IO_FAILED", `Cannot write ${path}: ${reason}`]);
    assert.match(error.remedy, remedy);
  }
});

Deno.test("other errors pass unchanged", () => {
  const ours = new WalsieveError("SOURCE_CONNECTION", "Refused (os error 111)", "Start it");
  for (const error of [new TypeError("a bug"), ours, "text", undefined]) {
    assert.equal(ioError(error, "read", "file"), error);
  }
});

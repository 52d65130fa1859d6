import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { bundle, TARGETS } from "../tools/compile/bundle.ts";
import { Scratch } from "./support/fixtures.ts";

/** How a library for each target starts: ELF's or Mach-O's magic, and then the processor. */
const HEADS = {
  "x86_64-unknown-linux-gnu": /^7f454c46.{28}3e00/,
  "aarch64-unknown-linux-gnu": /^7f454c46.{28}b700/,
  "x86_64-apple-darwin": /^cffaedfe07000001/,
  "aarch64-apple-darwin": /^cffaedfe0c000001/,
};

Deno.test("the bundle for each target carries that target's addon and no other", async () => {
  assert.deepEqual(Object.keys(TARGETS), Object.keys(HEADS));
  using scratch = new Scratch();
  for (const [target, head] of Object.entries(HEADS)) {
    const folder = await bundle(scratch.folder(), target);
    const libraries = [...Deno.readDirSync(folder)].flatMap(({ name }) =>
      Deno.readTextFileSync(`${folder}/${name}`).match(/"(f0VMR|z\/rt\/)[\w+/]{40}/g) ?? []
    );
    // The thread that reads ahead has its own copy, for snappy's checksums.
    assert.equal(new Set(libraries).size, 1);
    assert.match(Buffer.from(libraries[0].slice(1), "base64").toString("hex"), head);
  }
});

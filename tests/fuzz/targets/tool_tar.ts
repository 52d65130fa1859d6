// Tar archives with extended headers, as the tar program writes them.

import assert from "node:assert/strict";
import { TarFiles } from "../../../src/backup/tar_files.ts";
import { run } from "../../../tools/process.ts";
import type { Prepare } from "../harness.ts";
import { editedOnce } from "../mutate.ts";
import { HARMLESS, outcomeOf, refusal } from "../outcome.ts";

const PATHS = ["base/5/1259", `${"long/".repeat(24)}é`, "empty"];

export default (async (folder) => {
  for (const path of PATHS) {
    Deno.mkdirSync(`${folder}/in/${path}`.replace(/[^/]*$/, ""), { recursive: true });
    Deno.writeTextFileSync(`${folder}/in/${path}`, path === "empty" ? "" : path);
  }
  Deno.symlinkSync(PATHS[1], `${folder}/in/link`);
  const archives = await Promise.all(["pax", "gnu"].map(async (format) => {
    const args = ["-c", "-b1", `--format=${format}`, "--sort=name", "--no-recursion", ".", "link"];
    return (await run("tar", [...args, ...PATHS], { cwd: `${folder}/in` })).bytes;
  }));
  const [location, out] = [`${folder}/part.tar`, `${folder}/out`];
  return async (random) => {
    let bytes: Uint8Array = random.pick(archives).slice();
    const isWhole = random.chance(5);
    if (!isWhole) {
      const at = 512 * random.below(bytes.length / 512);
      const block = bytes.subarray(at, at + 512);
      const isHeader = block[257] === "u".charCodeAt(0);
      block.set(editedOnce(block.subarray(0, 160), random).subarray(0, 160));
      if (isHeader) mendChecksum(block);
      if (random.chance(20)) bytes = bytes.subarray(0, random.below(bytes.length));
    }
    Deno.writeFileSync(location, bytes);
    const archive = { location, bytes: bytes.length, prefix: "", isByTool: true };
    const seen: string[] = [];
    const wants = (path: string) => seen.push(path) > 0 && PATHS.includes(path);
    const files = new TarFiles([{ ...archive, mayLackEnd: random.chance(50) }]);
    const result = await files.copy(wants, out).catch(refusal);
    assert(
      seen.every((path) => path.split("/").every((step) => !/^\.{0,2}$/.test(step))),
      `${seen}`,
    );
    if (!isWhole) return outcomeOf(result);
    assert.deepEqual([result, seen], [undefined, PATHS]);
    assert.equal(Deno.readTextFileSync(`${out}/${PATHS[1]}`), PATHS[1]);
    return HARMLESS;
  };
}) satisfies Prepare;

function mendChecksum(header: Uint8Array) {
  const sum = header.fill(0x20, 148, 156).reduce((sum, byte) => sum + byte, 0);
  header.set(new TextEncoder().encode(`${sum.toString(8).padStart(6, "0")}\0`), 148);
}

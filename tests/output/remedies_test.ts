// Each remedy for a fault of the output or of the state folder works as it is printed.

import assert from "node:assert/strict";
import { idsIn, Running, Site } from "../run/support.ts";
import { WALSIEVE, walsieve } from "../support/cli.ts";
import { fixtureFiles, joined, segmentsOf } from "../support/fixtures.ts";
import { newestMajor } from "../support/majors.ts";
import { insert, nodeParent, printedBy, runSlowly } from "./support.ts";

Deno.test("A stream goes on after the remedy for", async (test) => {
  await using site = await Site.create(newestMajor);
  const args = site.args("stream");
  let id = 0;
  const refused = async (remedy: RegExp, ...more: string[]) => {
    const { code, stderr } = await walsieve([...args, "--endpos", "now", ...more]);
    assert.match(stderr, remedy);
    assert.notEqual(code, 0);
  };
  const assertGoesOn = async () => {
    await site.sql(insert(++id));
    assert.deepEqual(idsIn(await printedBy(args)), [id]);
  };
  await printedBy(args, "-o", "tables=t");

  await test.step("a damaged file of options", async () => {
    Deno.truncateSync(`${site.state}/options`, 30);
    await refused(/options, .*\n.*Remove this file, and give every option again/);
    Deno.removeSync(`${site.state}/options`);
    await printedBy(args, "-o", "tables=t");
    await assertGoesOn();
  });

  await test.step("a --file that is no file, or that another stream has", async () => {
    await refused(/For a pipe, use standard output/, "--file", "/dev/null");
    const ends = ["--source", site.conninfo, "--state", `${site.state}2`, "--no-slot"];
    await using other = new Running(["stream", ...ends, "--file", site.file]);
    await other.sees("ready");
    await refused(/Give each stream a file of its own/, "--file", site.file);
    await assertGoesOn();
  });
});

Deno.test("Without the C library, a full non-blocking output is refused and a blocking one works", async () => {
  const input = joined(segmentsOf(fixtureFiles(newestMajor)));
  const command = [...WALSIEVE.toSpliced(3, 0, "--deny-ffi"), "filter"];
  const refused = await runSlowly([...await nodeParent("pipe"), ...command], input);
  assert.match(refused.stderr, /IO_FAILED: Standard output is non-blocking.*a blocking pipe/s);
  assert.equal(refused.code, 1);
  const { code, bytes } = await runSlowly(command, input);
  assert.deepEqual([code, bytes.length], [0, input.length]);
});

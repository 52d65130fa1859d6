// A consumer that reads slowly but steadily is not stalled, however much waits for it.

import assert from "node:assert/strict";
import { STALL_SECONDS } from "../../src/run/health.ts";
import { pause } from "../../src/base/waiting.ts";
import { idsIn, range, Running, Site, until } from "../run/support.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { insert, printedBy } from "./support.ts";

const ROWS = 5000;

testOnOneMajor(3, "A slow consumer is healthy, and a stop waits for it", async (major) => {
  await using site = await Site.create(major);
  await using daemon = new Running(site.args("stream"));
  await daemon.sees("ready");
  await site.sql(insert(1, ROWS, "repeat('x', 100)"));
  const reader = daemon.child.stdout.getReader({ mode: "byob" });
  let text = "";
  const read = async (bytes: number) => {
    const { value, done } = await reader.read(new Uint8Array(bytes));
    text += new TextDecoder().decode(value);
    return !done;
  };
  const readSlowly = async (seconds: number) => {
    for (let count = 0; count < 2 * seconds; count++) {
      await read(4096);
      await pause(500);
      assert.equal(daemon.code, undefined, daemon.log);
      assert(site.published.stalled_seconds! < STALL_SECONDS / 2, "It counts as stalled");
    }
  };
  await readSlowly(1);
  daemon.child.kill("SIGTERM");
  // For longer than a stop waits for a blocked output.
  await readSlowly(11);
  await until("the end of the output", async () => !await read(65536));
  assert.equal(await daemon.exited, 0);
  assert.doesNotMatch(daemon.log, /STOPPED_BLOCKED|OUTPUT_UNREAD/);
  assert.deepEqual(idsIn(text), range(1, ROWS));
  assert.equal(await printedBy(site.args("stream")), "");
});

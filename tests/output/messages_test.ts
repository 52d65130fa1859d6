// Names in messages cannot command a terminal, nor pass for entries of the log.

import assert from "node:assert/strict";
import { Site } from "../run/support.ts";
import { walsieve } from "../support/cli.ts";
import { newestMajor } from "../support/majors.ts";

const NAME = "a\n  remedy: b\x1b[2J\x9b2J\r\u202e";
const ESCAPED = String.raw`a\x0a  remedy: b\x1b[2J\x9b2J\x0d\u202e`;

function assertPrintable(text: string) {
  assert.doesNotMatch(text.replaceAll("\n", ""), /[\p{Cc}\p{Bidi_Control}]/u);
}

Deno.test("Control characters in a table's name are escaped", async (test) => {
  await using site = await Site.create(newestMajor, { archive: true });
  const catalog = `${site.cluster.folder}/catalog`;
  await site.sql(`CREATE EXTENSION cube; CREATE TABLE "${NAME}" (id int, c cube)`);
  await walsieve(["snapshot", "--source", site.conninfo, "--out", catalog], { check: true });
  await site.catchUp();
  await site.sql(`INSERT INTO "${NAME}" VALUES (1, '(1)'); DELETE FROM "${NAME}"`);
  await site.sql(`ALTER TABLE "${NAME}" ADD d int`);
  await site.cluster.switchWal();
  const offline = [site.cluster.archive, "--catalog", catalog];

  const runs = {
    "an error": () => walsieve(["changes", ...offline]),
    "a warning": () => walsieve(["changes", ...offline, "--unknown-as-hex", "--no-old-rows"]),
    "the plain log": () => site.attempt(),
  };
  for (const [place, run] of Object.entries(runs)) {
    await test.step(`in ${place}`, async () => {
      const { stderr } = await run();
      assert(stderr.includes(ESCAPED), stderr);
      assertPrintable(stderr);
    });
  }

  await test.step("in JSON, which still gives the name", async () => {
    const { stderr } = await site.attempt("--log-format", "json");
    assertPrintable(stderr);
    assert(JSON.parse(stderr.trim().split("\n").at(-1)!).message.includes(NAME));
    for (const more of [["--by", "relation"], ["--boundaries"]]) {
      const { stdout } = await walsieve(["classify", ...offline, "--json", ...more]);
      assertPrintable(stdout);
      assert(
        JSON.stringify(JSON.parse(stdout)).includes(JSON.stringify(NAME).slice(1, -1)),
        stdout,
      );
    }
  });

  await test.step("while a list of problems keeps its lines", async () => {
    await site.sql("CREATE ROLE plain LOGIN");
    const args = ["--source", `${site.conninfo} user=plain`, "--state", `${site.state}2`];
    const { stderr } = await walsieve(["stream", ...args]);
    assert.match(stderr, /yet:\n {2}1\. .*\n {5}fix: /);
  });
});

Deno.test("Control characters in an argument are escaped in the parser's complaint", async () => {
  const { code, stderr } = await walsieve(["changes", "--\x1b[2J"]);
  assert.deepEqual([code, stderr.includes("--\\x1b[2J")], [2, true]);
});

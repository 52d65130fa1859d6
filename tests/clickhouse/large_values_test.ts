// Values so large that they are put together in place, and that their insert is streamed.

import assert from "node:assert/strict";
import { LARGE_BYTES } from "../../src/base/large.ts";
import { noisyText } from "../../tools/bench/large_values.ts";
import { fullBuildMajor } from "../support/majors.ts";
import { Replica } from "./replica.ts";

const NOISE = noisyText(LARGE_BYTES + 2 ** 20);
const ESCAPES = `repeat(E'a\\\\\\t\\n日', ${LARGE_BYTES / 4})`;

Deno.test("large values are loaded, streamed and left unchanged", async () => {
  await using replica = await Replica.create(fullBuildMajor(1), { segmentMegabytes: 16 });
  const insert = (id: number) =>
    replica.sql(`INSERT INTO doc VALUES (${id}, ${ESCAPES}, NULL, ${NOISE}::bytea, 1)`);
  await replica.sql(`CREATE TABLE doc (id int PRIMARY KEY, body text COMPRESSION lz4, nothing text,
    data bytea COMPRESSION lz4, n int)`);
  const assertEqual = async () => {
    await replica.catchUp();
    assert.equal(
      await replica.live("doc", "id, lower(hex(MD5(body))), lower(hex(MD5(data))), n"),
      await replica.sql(
        "SELECT string_agg(concat_ws(',', id, md5(body), md5(data), n), ' ' ORDER BY id) FROM doc",
      ),
    );
  };
  await insert(1);
  await assertEqual();
  await replica.sql("UPDATE doc SET n = 2");
  await insert(2);
  await assertEqual();
});

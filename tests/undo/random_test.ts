// For random schemas and transactions, running the script with psql restores every table exactly.

import { rotated } from "../../tools/rotation.ts";
import { rotateCompression } from "../pages/compression.ts";
import { testOnTwoMajors } from "../support/majors.ts";
import { Random, SEED } from "../support/random.ts";
import { RandomCase } from "./random_case.ts";
import { Scene } from "./support.ts";

const ROUNDS = Number(Deno.env.get("WALSIEVE_ROUNDS") ?? 8);

testOnTwoMajors(0, "undo restores random tables", async (major, test) => {
  const settings = {
    wal_level: rotated("level", ["replica", "logical"], major),
  };
  const hasChecksums = rotated("checksums", [true, false], major);
  await using scene = await Scene.create(major, { settings, hasChecksums });
  await rotateCompression(scene.cluster);
  for (let round = 0; round < ROUNDS; round++) {
    const each = new RandomCase(new Random(1000 * major + round));
    if (round % 8 === 7) await scene.takeSnapshot();
    await test.step(`round ${round}`, () =>
      scene.assertUndoes({ ...each, user: "postgres" }).then(() => {}, (error) => {
        console.log([each.setUp, ...each.mistake, each.since].join("\n-- and then\n"));
        console.log({ seed: SEED, round, hasChecksums, ...settings });
        throw error;
      }));
  }
});

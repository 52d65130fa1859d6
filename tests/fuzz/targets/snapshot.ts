// The snapshot file, with its checksums mended. One that loads is then used to decode the corpus.

import assert from "node:assert/strict";
import { framed } from "../../../src/fs/frame_file.ts";
import { loggedTables } from "../../../src/catalog/tables.ts";
import { WalsieveError } from "../../../src/base/errors.ts";
import { openMirror } from "../../../src/backup/open_catalog.ts";
import { concat } from "../../../src/base/bytes.ts";
import { PAGE } from "../../support/wal_format.ts";
import { decoded, printed, SNAPSHOT, WAL } from "../corpus.ts";
import type { Prepare } from "../harness.ts";
import { mutated, mutatedJsonText, respelledJson } from "../mutate.ts";
import { attempt, HARMLESS, outcomeOf, refusal } from "../outcome.ts";
import { RIGHT_TEXTS } from "../replay.ts";
import { encoded } from "../rows.ts";

export default ((folder) => async (random) => {
  const { format, frames: [head, ...pages] } = SNAPSHOT;
  const isHarmless = random.chance(2);
  const at = random.below(pages.length);
  const frames = isHarmless ? [respelledJson(head, random), ...pages] : random.pick([
    () => [mutatedJsonText(head, random), ...pages],
    () => [mutatedJsonText(head, random), ...pages],
    () => [head, ...pages.with(at, mutated(pages[at], random))],
    () => [head, ...pages.with(at, random.pick(pages))],
  ])();
  const file = concat([...framed(format, frames)]);
  Deno.writeFileSync(
    `${folder}/snapshot`,
    isHarmless || random.chance(95) ? file : mutated(file, random),
  );
  const mirror = await openMirror(`${folder}/snapshot`, {}).catch(refusal);
  const batches = mirror instanceof WalsieveError ? mirror : attempt(() => {
    Array.from(loggedTables(mirror, mirror.database!));
    return decoded(isHarmless ? WAL : WAL.subarray(0, random.pick([4, 4, 4, 48]) * PAGE), mirror);
  });
  if (batches instanceof WalsieveError) {
    assert(!isHarmless, batches.message);
    return batches.code;
  }
  attempt(() => batches.forEach(encoded));
  const texts = printed(batches);
  if (isHarmless) assert.deepEqual(texts, RIGHT_TEXTS);
  return isHarmless ? HARMLESS : outcomeOf(texts[0]);
}) satisfies Prepare;

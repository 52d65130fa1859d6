// The state of `filter --state`, with its checksums mended, and the next call that goes on from it.

import { framed } from "../../../src/fs/frame_file.ts";
import { concat } from "../../../src/base/bytes.ts";
import { assertSameFiles, MEGABYTE, readFolder } from "../../support/fixtures.ts";
import { runFilter } from "../../support/sieve.ts";
import { heapWrite, kept, WalBuilder } from "../../support/wal_builder.ts";
import { splitSegments } from "../../support/wal_format.ts";
import { framesOf } from "../corpus.ts";
import type { Prepare } from "../harness.ts";
import { mutated, mutatedJsonText, respelledJson } from "../mutate.ts";
import { HARMLESS, outcomeOf, refusal } from "../outcome.ts";

export default (async (folder) => {
  const builder = new WalBuilder({ major: 17 });
  for (let segment = 0; segment < 3; segment++) {
    builder.add(heapWrite(2608, true), heapWrite(20_000, false), kept(100)).switch();
  }
  const segments = Object.entries(splitSegments(builder.wal));
  const [stateDir, outDir] = [`${folder}/state`, `${folder}/out`];
  const give = (index: number) =>
    runFilter([`${folder}/${segments[index][0]}`], { stateDir, outDir, manifest: false });
  for (const [name, bytes] of segments) Deno.writeFileSync(`${folder}/${name}`, bytes);
  await give(0);
  await give(1);
  const held = readFolder(`${stateDir}/held`);
  const { lock: _, ...files } = readFolder(stateDir);
  return async (random) => {
    for (const path of [stateDir, outDir]) Deno.removeSync(path, { recursive: true });
    for (const path of [`${stateDir}/held`, outDir]) Deno.mkdirSync(path, { recursive: true });
    for (const name in held) Deno.writeFileSync(`${stateDir}/held/${name}`, held[name]);
    for (const name in files) Deno.writeFileSync(`${stateDir}/${name}`, files[name]);
    const victim = Object.keys(files)[random.below(Object.keys(files).length)];
    const { format, frames } = framesOf(files[victim]);
    const isHarmless = random.chance(10);
    const at = random.below(frames.length);
    const changed = frames.with(
      at,
      (isHarmless ? respelledJson : mutatedJsonText)(frames[at], random),
    );
    const file = concat([
      ...framed(format, isHarmless || random.chance(85) ? changed : [changed[0]]),
    ]);
    Deno.writeFileSync(
      `${stateDir}/${victim}`,
      isHarmless || random.chance(90) ? file : mutated(file, random),
    );
    if (!isHarmless) return outcomeOf(await give(2).catch(refusal));
    await give(2);
    assertSameFiles(readFolder(outDir), {
      [segments[2][0]]: builder.expected.subarray(2 * MEGABYTE),
    });
    return HARMLESS;
  };
}) satisfies Prepare;

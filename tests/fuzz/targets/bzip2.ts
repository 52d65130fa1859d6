// bzip2 files. The format has checksums, so no damage may give other bytes.

import { readInput } from "../../../src/archive/read_input.ts";
import { concat } from "../../../src/base/bytes.ts";
import { compress, mixedBytes } from "../../support/compression.ts";
import { assertSameBytes } from "../../support/fixtures.ts";
import { Random } from "../../support/random.ts";
import type { Prepare } from "../harness.ts";
import { mutated } from "../mutate.ts";
import { outcomeOf, refusal } from "../outcome.ts";

export default (async (folder) => {
  const plain = concat([mixedBytes(new Random(1), 3000), new Uint8Array(5000)]);
  const whole = await compress("bzip2 -1", plain);
  const path = `${folder}/file.bz2`;
  return async (random) => {
    // Without its magic number, the file would be passed on as it is.
    Deno.writeFileSync(path, concat([whole.subarray(0, 3), mutated(whole.subarray(3), random)]));
    const chunks: Uint8Array[] = [];
    const read = async () => {
      for await (const chunk of readInput(path)) chunks.push(chunk.slice());
    };
    const result = await read().catch(refusal);
    const bytes = concat(chunks);
    assertSameBytes(bytes, result ? plain.subarray(0, bytes.length) : plain);
    return outcomeOf(result);
  };
}) satisfies Prepare;

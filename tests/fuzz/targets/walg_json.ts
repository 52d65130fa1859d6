// WAL-G's sentinel and its list of files.

import assert from "node:assert/strict";
import { readFileList, readSentinel } from "../../../src/backup/walg_metadata.ts";
import { WalsieveError } from "../../../src/base/errors.ts";
import type { Prepare } from "../harness.ts";
import { mutated, mutatedJsonText } from "../mutate.ts";
import { HARMLESS, outcomeOf, refusal } from "../outcome.ts";

const SENTINEL = `{"LSN":83886120,"DeltaLSN":50331688,"DeltaFrom":"base_000000010000000000000003",
"FinishLSN":83886336,"SystemIdentifier":7312345678901234567,"CompressedSize":9,
"UserData":{"LSN":"mine"},"FinishTime":"2026-01-01T00:00:00.123456789Z"}`;
const FILES = `{"Files":{"/base/5/1259":{"IsIncremented":true,"IsSkipped":false}},
"TarFileSets":{"part_001.tar.lz4":["/base/5/1259"],"part_002.tar.lz4":null}}`;

export default ((folder) => async (random) => {
  const path = `${folder}/file.json`;
  const isSentinel = random.chance(60);
  const bytes = new TextEncoder().encode(isSentinel ? SENTINEL : FILES);
  const isWhole = random.chance(5);
  Deno.writeFileSync(
    path,
    isWhole ? bytes : random.pick([mutated, mutatedJsonText])(bytes, random),
  );
  const result = await (isSentinel ? readSentinel(path) : readFileList(path)).catch(refusal);
  if (result instanceof WalsieveError) return result.code;
  if ("LSN" in result) assert(!/[/.]/.test(result.DeltaFrom ?? "") && result.FinishLSN < 2n ** 64n);
  if (!isWhole) return outcomeOf(result);
  if ("LSN" in result) assert.equal(result.SystemIdentifier, 7312345678901234567n);
  else assert.deepEqual([...result.files], [["base/5/1259", "increment"]]);
  return HARMLESS;
}) satisfies Prepare;

// The tar headers of a base backup, with their checksums mended.

import assert from "node:assert/strict";
import { resolve } from "node:path";
import { WalsieveError } from "../../../src/base/errors.ts";
import { parseTarHeader } from "../../../src/pg/tar.ts";
import { tarHeader } from "../tar_header.ts";
import type { Prepare } from "../harness.ts";
import { editedOnce, mutated } from "../mutate.ts";
import { attempt, HARMLESS, outcomeOf } from "../outcome.ts";

const TYPES = { "0": "file", "2": "symlink", "5": "directory" };
const STEPS = ["base", "5", "pg_tblspc", "é", ".", "..", "", "n".repeat(60)];

export default (() => (random) => {
  const [flag, type] = random.pick(Object.entries(TYPES));
  const size = random.below(random.pick([1, 8192, 2 ** 33]));
  const sizeText = size.toString(8).padStart(11, "0") + random.pick([" ", "\0"]);
  const encode = (text: string) => new TextEncoder().encode(text);
  const fields = { name: encode("./base/5/"), size: encode(sizeText), type: encode(flag) };
  if (random.chance(5)) {
    assert.deepEqual(parseTarHeader(tarHeader(fields)), { path: "base/5", type, size });
    return HARMLESS;
  }
  const field = random.pick(["name", "size", "type"] as const);
  if (field === "name") fields.name = encode([0, 1, 2].map(() => random.pick(STEPS)).join("/"));
  if (field !== "name" || random.chance(50)) fields[field] = mutated(fields[field], random);
  const block = tarHeader(fields);
  const result = attempt(() =>
    parseTarHeader(random.chance(10) ? editedOnce(block, random) : block)
  );
  if (!result || result instanceof WalsieveError) return outcomeOf(result);
  assert(resolve("/data", result.path).startsWith("/data/"), result.path);
  assert(Object.values(TYPES).includes(result.type) && Number.isSafeInteger(result.size));
  if (block[124] !== 0x80) {
    const [digits] = new TextDecoder().decode(block.subarray(124, 136)).split("\0");
    assert.equal(result.size, Number(`0o${digits.trim()}`), JSON.stringify(digits));
  }
  return outcomeOf(result);
}) satisfies Prepare;

// The increments of WAL-G's delta backups and of PostgreSQL's incremental ones.

import assert from "node:assert/strict";
import {
  applyIncrement,
  POSTGRES_INCREMENT,
  WALG_INCREMENT,
} from "../../../src/backup/increments.ts";
import { concat } from "../../../src/base/bytes.ts";
import { assertSameBytes } from "../../support/fixtures.ts";
import { words } from "../../support/wal_builder.ts";
import { PAGE } from "../../support/wal_format.ts";
import type { Prepare } from "../harness.ts";
import { editedOnce, mutated } from "../mutate.ts";
import { HARMLESS, outcomeOf, refusal } from "../outcome.ts";

const pageOf = (byte: number) => new Uint8Array(PAGE).fill(byte);

export default ((folder) => async (random) => {
  const [path, target] = [`${folder}/increment`, `${folder}/target`];
  const [oldCount, kept] = [random.below(5), random.below(5)];
  const isWalg = random.chance(50);
  const blocks = [0, 1, 2, 3, 4, 5].filter((block) =>
    random.chance(40) && (!isWalg || block < kept)
  );
  const header = isWalg
    ? words(0x55316977, kept * PAGE, 0, blocks.length, ...blocks)
    : words(0xd3ae1f0d, blocks.length, kept, ...blocks);
  const padding = new Uint8Array(isWalg || blocks.length === 0 ? 0 : PAGE - header.length);
  const isWhole = random.chance(20);
  const head = isWhole ? header : random.pick([editedOnce, mutated])(header, random);
  Deno.writeFileSync(path, concat([head, padding, ...blocks.map(() => pageOf(2))]));
  Deno.writeFileSync(target, new Uint8Array(oldCount * PAGE).fill(1));
  const format = isWalg ? WALG_INCREMENT : POSTGRES_INCREMENT;
  const result = await applyIncrement(format, path, target, "backup").catch(refusal);
  const { size } = Deno.statSync(target);
  assert(size % PAGE === 0 && size <= 2 ** 30 && (!result || size === oldCount * PAGE));
  if (!isWhole) return outcomeOf(result);
  const length = Math.max(kept, (blocks.at(-1) ?? -1) + 1);
  const byteOf = (block: number) =>
    blocks.includes(block) ? 2 : Number(block < Math.min(kept, oldCount));
  const expected = concat(Array.from({ length }, (_, block) => pageOf(byteOf(block))));
  assertSameBytes(Deno.readFileSync(target), expected);
  return HARMLESS;
}) satisfies Prepare;

// Damages a catalog row that a table's shape is built from, and prints that table's rows with it.

import assert from "node:assert/strict";
import { unpackRow } from "../../../src/catalog/row_page.ts";
import { dataOffsetOf } from "../../../src/heap/tuple.ts";
import { ShapeBuilder } from "../../../src/catalog/shape_builder.ts";
import { CatalogOid } from "../../../src/catalog/system_catalogs.ts";
import { WalsieveError } from "../../../src/base/errors.ts";
import { concat } from "../../../src/base/bytes.ts";
import type { Random } from "../../support/random.ts";
import { words } from "../../support/wal_builder.ts";
import { makeFormats, printed } from "../corpus.ts";
import { heapsOf, placesIn } from "../edited_catalog.ts";
import type { Prepare } from "../harness.ts";
import { editedOnce, mutated } from "../mutate.ts";
import { attempt, outcomeOf } from "../outcome.ts";
import { batchOf, encoded, MIRROR, ROWS } from "../rows.ts";

const database = MIRROR.database!;
/** The database, its two schemas, and `boolin`, which the corpus names. */
const OTHER_KEYS = [database, 11, 2200, 1242];

/** A shape, and the OIDs that were read for it. */
function build(oid: number) {
  const view = MIRROR.view(database);
  const builder = new ShapeBuilder(view);
  const relation = view.relation(oid);
  return { shape: relation && builder.table(relation), keys: builder.dependencies };
}

/** Most of a row is its name, which matters least. Its other fields are mostly OIDs and letters. */
function damaged(tuple: Uint8Array, hasName: boolean, oids: readonly number[], random: Random) {
  const start = dataOffsetOf(tuple) + (hasName && random.chance(90) ? 68 : 0);
  const at = start + random.below(tuple.length - start);
  const copy = tuple.slice();
  return random.pick([
    () => mutated(tuple, random),
    () =>
      concat([
        tuple.subarray(0, at),
        editedOnce(tuple.subarray(at, at + 4), random),
        tuple.subarray(at + 4),
      ]),
    () => copy.fill(random.pick([..."bcdemrifnstv\x01\x00"]).charCodeAt(0), at, at + 1),
    () => {
      const field = copy.subarray(at - (at - start) % 4);
      field.set(words(random.pick(oids)).subarray(0, field.length));
      return copy;
    },
  ])();
}

export default (() => {
  const formats = makeFormats();
  const heaps = heapsOf(MIRROR);
  const tables = Array.from(Map.groupBy(ROWS, ({ shape }) => shape.oid), ([oid, rows]) => {
    const { shape, keys } = build(oid);
    assert.deepEqual(shape!.columns, rows.at(-1)!.shape.columns);
    const all = new Set([...keys, ...OTHER_KEYS]);
    const catalogs = heaps.map((heap) => placesIn(heap, all)).filter(({ length }) => length > 0);
    const isSlow = keys.has(-CatalogOid.proc);
    return { oid, rows, catalogs, isSlow, oids: [...keys].filter((key) => key > 0) };
  });
  // Naming every function takes as long as a hundred other rounds.
  const quickTables = tables.filter(({ isSlow }) => !isSlow);
  return (random) => {
    const { oid, rows, catalogs, oids } = random.pick(random.chance(10) ? tables : quickTables);
    const { heap, block, line, page, at } = random.pick(random.pick(catalogs));
    const tuple = damaged(unpackRow(page, at).tuple, heap.catalog.minimumBytes > 80, oids, random);
    try {
      const shape = attempt(() => {
        heap.put(block, { line, xmin: 0, xmax: 0, tuple });
        return build(oid).shape;
      });
      if (!shape || shape instanceof WalsieveError) return outcomeOf(shape);
      const row = { ...random.pick(rows), shape };
      const [first, second] = [0x00, 0xff].map((filler) =>
        attempt(() => encoded(batchOf(row, filler)))
      );
      assert.equal(`${first}`, `${second}`);
      return outcomeOf(printed([batchOf(row)], formats)[0]);
    } finally {
      heap.setPage(block, page);
    }
  };
}) satisfies Prepare;

// Old tuples that are formed anew from a page's, sound or damaged. Whatever is formed must be sound, and
// have the wanted attributes of the original and no others.

import assert from "node:assert/strict";
import { WalsieveError } from "../../../src/base/errors.ts";
import type { TableShape } from "../../../src/catalog/shape.ts";
import { OldTuple } from "../../../src/decode/old_tuple.ts";
import {
  ABSENT,
  AttributeLocator,
  emptySpan,
  NULL,
  spanOf,
  type TupleSpan,
} from "../../../src/heap/tuple.ts";
import type { Prepare } from "../harness.ts";
import { mutated } from "../mutate.ts";
import { ACCEPTED, attempt, HARMLESS } from "../outcome.ts";
import { ROWS } from "../rows.ts";

function attributesOf({ columns }: TableShape, { bytes, start, end }: TupleSpan) {
  const locator = new AttributeLocator(columns);
  locator.locate(bytes, start, end);
  return Array.from(locator.states, (state, index) => {
    if (state === NULL || state === ABSENT) return state;
    return `${state} ${bytes.subarray(locator.starts[index], locator.ends[index]).toHex()}`;
  });
}

export default (() => {
  const rows = ROWS.filter(({ newTuple }) => newTuple.length > 0);
  const tables = [...Map.groupBy(rows, ({ shape }) => shape).values()];
  return (random) => {
    const { shape, newTuple } = random.pick(random.pick(tables));
    const isHarmless = random.chance(20);
    const original = spanOf(isHarmless ? newTuple : mutated(newTuple, random));
    const tuple = new OldTuple(shape, random.chance(70));
    const formed = emptySpan();
    const result = attempt(() => {
      tuple.open(original).form(formed);
      return tuple.isSameIn(spanOf(newTuple), tuple.columns);
    });
    if (result instanceof WalsieveError) {
      assert(!isHarmless, result.message);
      return result.code;
    }
    const found = attributesOf(shape, formed);
    for (const [index, attribute] of attributesOf(shape, original).entries()) {
      if (!tuple.columns.includes(index)) assert.equal(found[index], NULL);
      else if (attribute !== ABSENT) assert.equal(found[index], attribute);
      else assert.equal(found[index] === NULL, !shape.columns[index].missingValue);
    }
    assert(result || !isHarmless, "A tuple differs from itself");
    return isHarmless ? HARMLESS : ACCEPTED;
  };
}) satisfies Prepare;

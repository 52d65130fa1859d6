// ClickHouse's encoder. A stored value must be encoded as its text would be in an initial load,
// and damaged text must be encoded or refused with no regard to what lies round it.

import assert from "node:assert/strict";
import { WalsieveError } from "../../../src/base/errors.ts";
import { columnTypeOf } from "../../../src/destinations/clickhouse/types.ts";
import { printerFor } from "../../../src/values/printer.ts";
import { print } from "../../values/stored_values.ts";
import type { Prepare } from "../harness.ts";
import { editedOnce, mutated } from "../mutate.ts";
import { attempt, HARMLESS, outcomeOf } from "../outcome.ts";
import { batchOf, encoded, rowOf, VALUES } from "../rows.ts";

export default (() => {
  const all = Array.from(VALUES, ([name, values]) => {
    const [{ shape, column }] = values;
    const asText = { ...column, length: -1, alignment: 4, isText: true };
    const [stored, loaded] = [column, asText].map((only) => {
      const table = { ...shape, columns: [only], identityColumns: [], rootColumns: undefined };
      return (payload: Uint8Array, filler = 0) =>
        attempt(() => encoded(batchOf(rowOf(table, only, payload), filler)));
    });
    const type = columnTypeOf(column);
    const printer = printerFor(column.type!, { major: 18, encoding: 6 });
    return { name, values, stored, loaded, type, printer };
  });
  const types = [...Map.groupBy(all, ({ type }) => JSON.stringify(type)).values()];
  return (random) => {
    const { name, values, stored, loaded, printer } = random.pick(random.pick(types));
    const { payload: original, column } = random.pick(values);
    if (random.chance(25)) {
      const text = mutated(print(printer, original), random);
      const [first, ...others] = [0x00, 0x31, 0x74, 0x7b].map((filler) => loaded(text, filler));
      for (const other of others) assert.equal(`${other}`, `${first}`, `${name}: ${text.toHex()}`);
      return outcomeOf(first);
    }
    const isIntact = random.chance(5);
    const payload = isIntact
      ? original
      : (column.length > 0 ? editedOnce : mutated)(original, random);
    const text = attempt(() => print(printer, payload));
    const result = stored(payload, 0xff);
    const label = `${name}: ${payload.toHex().slice(0, 400)}`;
    if (text instanceof WalsieveError) assert.equal(outcomeOf(result), text.code, label);
    // The text of a NaN does not have its bits.
    else if (new TextDecoder().decode(text) !== "NaN") {
      assert.equal(`${result}`, `${loaded(text)}`, label);
    }
    return isIntact ? HARMLESS : outcomeOf(result);
  };
}) satisfies Prepare;

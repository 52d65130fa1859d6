import assert from "node:assert/strict";
import type { DataType } from "../../src/catalog/shape.ts";
import { MAX_JSONB_DEPTH } from "../../src/values/jsonb.ts";
import { printerFor } from "../../src/values/printer.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { majors, newestMajor } from "../support/majors.ts";
import { loadTypes } from "./catalog_types.ts";
import { randomTables } from "./random_values.ts";
import {
  assertPrintsLikeServer,
  assertSurvivesDamage,
  latin1,
  print,
  type StoredValue,
  storedValues,
} from "./stored_values.ts";

const read = (path: string) => Deno.readTextFileSync(new URL(path, import.meta.url));
const UTF8 = 6;

/** Those built-in types that PostgreSQL accepts as the type of a column. */
const STORABLE_TYPES = `
  CREATE EXTENSION pageinspect;
  CREATE FUNCTION storable(type regtype) RETURNS bool LANGUAGE plpgsql AS $$ BEGIN
    EXECUTE format('CREATE TEMP TABLE probe (v %s); DROP TABLE probe', type);
    RETURN true;
  EXCEPTION WHEN invalid_table_definition THEN RETURN false;
  END $$;
  SELECT oid FROM pg_type WHERE CASE WHEN oid < 16384 THEN storable(oid) END`;

for (const major of majors) {
  Deno.test(`values print as their output functions do (PostgreSQL ${major})`, async (t) => {
    await using cluster = await Cluster.create(major, { settings: { jit: "off" } });
    let all: StoredValue[] = [];
    const scripts = {
      "the workload": read("../../fixtures/workloads/types.sql"),
      "edge cases": read("./edges.sql"),
      "random values": randomTables(major),
    };
    for (const [name, script] of Object.entries(scripts)) {
      await t.step(name, async () => {
        const values = await storedValues(cluster, script);
        all = all.concat(values);
        assertPrintsLikeServer(values);
      });
    }

    await t.step("every built-in type that a table can store has a codec", async () => {
      const oids = (await cluster.sql(STORABLE_TYPES)).split("\n").map(Number);
      const typeOf = await loadTypes(cluster, "postgres");
      assert.ok(oids.length > 500);
      for (const oid of oids) printerFor(typeOf(oid), { major, encoding: UTF8 });
    });

    await t.step("damaged bytes print or are refused as corrupt", () => {
      assertSurvivesDamage(all, major === newestMajor ? 200 : 30);
    });
  });
}

Deno.test("a type without a codec is refused by name, or printed as hex", async () => {
  await using cluster = await Cluster.create(newestMajor);
  const script = `CREATE EXTENSION seg; CREATE TYPE holder AS (n int, v seg[]);
    CREATE TABLE t (a seg, b holder); INSERT INTO t VALUES ('1', (7, '{1,NULL}'))`;
  await assert.rejects(storedValues(cluster, script), {
    code: "VALUE_NO_CODEC",
    message: /type public\.seg:.*seg_out/,
  });

  const [alone, nested] = await storedValues(cluster, script, { unknownAsHex: true });
  const hex = alone.payload.toHex();
  assert.equal(latin1(print(alone.printer, alone.payload)), `\\x${hex}`);
  assert.equal(latin1(print(nested.printer, nested.payload)), `(7,"{""\\\\\\\\x${hex}"",NULL}")`);
  assert.throws(() => printerFor(nested.type, { major: newestMajor, encoding: UTF8 }), {
    code: "VALUE_NO_CODEC",
    message: /type public\.seg:/,
  });
});

function basePrinter(outputFunction: string, length: number) {
  const name = new TextEncoder().encode("t");
  const storage = { length, alignment: 4, delimiter: 0x2c };
  const type: DataType = { kind: "base", oid: 1, schema: name, name, outputFunction, ...storage };
  return printerFor(type, { major: newestMajor, encoding: UTF8 });
}

Deno.test("a familiar output function is not trusted with another size or without names", () => {
  for (const [name, length] of [["int4out", 8], ["regclassout", 4], ["toString", 4]] as const) {
    assert.throws(() => basePrinter(name, length), { code: "VALUE_NO_CODEC" });
  }
});

Deno.test("jsonb prints up to its nesting limit and is refused past it", () => {
  const nested = (depth: number) => {
    const words = new Uint32Array(2 * depth - 1).fill(0x40000000);
    for (let level = 0; level < depth - 1; level++) {
      words.set([0x40000001, 0x50000000 + 4 * (words.length - 2 * level - 2)], 2 * level);
    }
    return new Uint8Array(words.buffer);
  };
  const printer = basePrinter("jsonb_out", -1);
  const expected = "[".repeat(MAX_JSONB_DEPTH) + "]".repeat(MAX_JSONB_DEPTH);
  assert.equal(latin1(print(printer, nested(MAX_JSONB_DEPTH))), expected);
  assert.throws(() => print(printer, nested(MAX_JSONB_DEPTH + 1)), { code: "VALUE_CORRUPT" });
});

Deno.test("a jsonpath whose items form a loop is refused", () => {
  const [lax1, root, anyElement] = [0x80000001, 27, 21];
  const looped = new Uint8Array(Int32Array.of(lax1, root, 8, anyElement, -8).buffer);
  assert.throws(() => print(basePrinter("jsonpath_out", -1), looped), { code: "VALUE_CORRUPT" });
});

// The journal that ClickHouse keeps for the sink, and the statements that are made from its tables.

import assert from "node:assert/strict";
import { WalsieveError } from "../../../src/base/errors.ts";
import type { ClickHouseClient } from "../../../src/destinations/clickhouse/client.ts";
import { Database } from "../../../src/destinations/clickhouse/database.ts";
import { Journal } from "../../../src/destinations/clickhouse/journal.ts";
import { keyOfTarget } from "../../../src/destinations/clickhouse/journal_entries.ts";
import { LoadPlanner } from "../../../src/destinations/clickhouse/load_planner.ts";
import type { PlanContext } from "../../../src/destinations/clickhouse/name_plan.ts";
import { canAlter, Statements } from "../../../src/destinations/clickhouse/statements.ts";
import type { Target } from "../../../src/destinations/clickhouse/target.ts";
import type { Prepare } from "../harness.ts";
import { mutatedJsonText, respelledJson } from "../mutate.ts";
import { HARMLESS, outcomeOf, refusal } from "../outcome.ts";

const sql = new Statements("copy");
const column = { name: "c", isNullable: true, form: "" };
const target: Target = {
  ...{ oid: 16_400, name: "t", key: [1], isLog: false, isPartitioned: true, shapeLsn: "40" },
  columns: [
    { ...column, id: 1, type: { kind: "decimal", precision: 9, scale: 2 }, isNullable: false },
    { ...column, id: 3, type: { kind: "text", isArray: true }, form: "enum[]", labels: { 7: "a" } },
  ],
  sources: { 16_405: { ids: [1, 0, 3], shapeLsn: "40", lacksRows: true } },
};
const ENTRIES = Object.entries({
  head: { format: 1, owner: "ours", position: `${5n << 64n}`, steps: ["first", "second"] },
  done: 1,
  [keyOfTarget(target)]: target,
  "retired u": null,
}).map(([key, value]) => [key, JSON.stringify(value), "4"]);

/** Returns the statements that it ran. */
async function open(rows: string[][]) {
  const commands: string[] = [];
  const client = {
    address: { user: "default" },
    rows: (query: string) => query.includes("FINAL") ? rows : [["_walsieve_journal"]],
    command: (statement: string) => commands.push(statement),
    insert() {},
  };
  const database = new Database(client as unknown as ClickHouseClient, sql, () => {});
  const journal = new Journal(database, "ours");
  await journal.open({ leastSerial: 4, isAfresh: false, isLeftOut: () => false });
  assert.equal(journal.targets.size, rows.filter(([, value]) => value.includes("columns")).length);
  new LoadPlanner({ sql } as PlanContext, journal.targets, 1n).supersede([]);
  for (const [key, each] of journal.targets) {
    assert.equal(key, keyOfTarget(each));
    canAlter(each, target);
    const origin = ({ id }: { id: number }) => each.columns.find((column) => column.id === id);
    sql.create(each);
    sql.copy(each, each, origin);
    sql.alter(each, target, () => "");
  }
  assert(commands.length <= 3 && commands.every((each) => typeof each === "string"));
  return commands;
}

export default (async () => {
  assert.deepEqual(await open(ENTRIES), ["second"]);
  return async (random) => {
    const isHarmless = random.chance(5);
    const at = random.pick(isHarmless ? [0, 2] : [0, 0, 1, 2, 2, 2, 2, 3]);
    const [key, text, serial] = ENTRIES[at];
    const bytes = (isHarmless ? respelledJson : mutatedJsonText)(
      new TextEncoder().encode(text),
      random,
    );
    const rows = !isHarmless && at < 2 && random.chance(5)
      ? ENTRIES.toSpliced(at, 1)
      : ENTRIES.with(at, [key, new TextDecoder().decode(bytes), serial]);
    const result = await open(rows).catch(refusal);
    if (isHarmless) assert.deepEqual(result, ["second"]);
    if (result instanceof WalsieveError) assert.equal(result.code, "CLICKHOUSE_STATE");
    return isHarmless ? HARMLESS : outcomeOf(result);
  };
}) satisfies Prepare;

// Finds the columns that a rule names. A column that is renamed on the source keeps its part in the rule.

import type { TableShape } from "../../../catalog/shape.ts";
import { withIds } from "../../../schema/columns.ts";
import { nameForMessage } from "../../../values/encoding.ts";
import type { TableRule } from "../rule_schema.ts";
import { rootOf, type Target } from "../target.ts";
import { namesIn } from "./expressions.ts";

/** By their names in the rule, the ids of the columns that it names and that the table has. */
export function bindingOf(rule: TableRule, shape: TableShape, old?: Target): Map<string, number> {
  const columns = withIds(shape.rootColumns ?? shape.columns);
  const byName = new Map(columns.map(({ id, name }) => [nameForMessage(name, shape.encoding), id]));
  const earlier = old?.oid === rootOf(shape).oid ? old.rule : undefined;
  const followed = new Map(earlier?.ids.filter(([, id]) => columns.some((each) => each.id === id)));
  // Whoever edits a rule reads its names as today's.
  const [first, second] = earlier?.text === textOf(rule) ? [followed, byName] : [byName, followed];
  const names = [
    ...rule["order-by"] ?? [],
    ...[rule["partition-by"], rule.ttl].flatMap((expression) => namesIn(expression ?? "")),
    ...Object.keys(rule.types ?? {}),
  ];
  return new Map(names.flatMap((name): [string, number][] => {
    const id = first.get(name) ?? second.get(name);
    return id === undefined ? [] : [[name, id]];
  }));
}

/** The same for two rules that differ only in the order of their keys. */
export function textOf({ types = {}, ...rest }: TableRule): string {
  return JSON.stringify([rest, types].map((part) => Object.entries(part).sort()));
}

// Reports the parts of rules that do not fit their tables. A rule that is new is refused at the start.
// One that a later change on the source has outdated gets a warning.

import type { Warning } from "../../../base/errors.ts";
import type { TableShape } from "../../../catalog/shape.ts";
import type { Layouts } from "../layout.ts";
import { fitTableName } from "../names.ts";
import { keyOf, labelOf, rootOf, type Target } from "../target.ts";
import { textOf } from "./binding.ts";
import { ruleError } from "./rules.ts";

const REMEDY =
  "Correct the rule in the file of --config. If it is for a change on the source that " +
  "the stream has yet to read, add it once the stream has caught up";

/**
 * Throws for the first new rule that does not fit. What only ClickHouse can tell shows in a second
 * call, after `layouts.probes` have been run. Returns warnings for the rules that are not used.
 *
 * @param targets Those that earlier runs have made.
 */
export function requireFittingRules(
  shapes: readonly TableShape[],
  layouts: Layouts,
  database: string,
  targets: Iterable<Target> = [],
): Warning[] {
  const { choices } = layouts;
  const warnings = new Map<number, Warning>();
  const kept = [...targets].filter(({ isRetired, isOutdated }) => !isRetired || isOutdated);
  const byRoot = new Map(kept.map((target) => [target.oid, target]));
  const checked = new Set<number>();
  for (const shape of shapes) {
    const root = rootOf(shape);
    const old = byRoot.get(root.oid);
    const rule = choices.rules.of(shape);
    for (const part of [shape, ...shape.ancestors].slice(0, -1)) {
      if ((choices.rules.of(shape, part) ?? rule) === rule) continue;
      const remedy = `Give the rule to ${labelOf(shape, root)}`;
      const error = ruleError(labelOf(shape, part), "a partition has no table of its own", remedy);
      // It may have been attached since it got its rule.
      if (!old) throw error;
      warnings.set(part.oid, { code: "CLICKHOUSE_RULE", message: error.message });
    }
    if (!rule || checked.has(root.oid) || old?.rule?.text === textOf(rule)) continue;
    checked.add(root.oid);
    const label = labelOf(shape, root);
    if (rule.name !== undefined && fitTableName(database, rule.name) !== rule.name) {
      throw ruleError(label, "name is longer than ClickHouse allows");
    }
    const rival = rule.name !== undefined &&
      shapes.find((each) =>
        rootOf(each).oid !== root.oid && choices.rules.nameOf(each) === rule.name
      );
    if (rival) {
      throw ruleError(label, `name "${rule.name}" is that of ${labelOf(rival, rootOf(rival))}`);
    }
    const isLog = old?.isLog || choices.isLog(shape);
    const key = isLog ? [] : keyOf(shape);
    const columns = layouts.columnsOf(shape, key, isLog, old);
    const plain = {
      oid: root.oid,
      name: "",
      columns,
      key,
      isLog,
      isPartitioned: false,
      sources: {},
    };
    const { problems } = layouts.withRule(plain, shape, old).rule!;
    if (problems.length > 0) throw ruleError(label, problems.join("; "), REMEDY);
  }
  return [...warnings.values()];
}

/** The warnings for the parts of its rule that a target lacks, and that `old` did not lack already. */
export function ruleWarnings({ name, rule, isRetired }: Target, old?: Target): Warning[] {
  const problems = isRetired ? [] : rule?.problems ?? [];
  return problems.filter((problem) => !old?.rule?.problems.includes(problem)).map((problem) => ({
    code: "CLICKHOUSE_RULE",
    message: `ClickHouse's ${name} goes without a part of its rule: ${problem}`,
  }));
}

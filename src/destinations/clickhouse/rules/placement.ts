// Gives a target what its rule asks for. A part of the rule that does not fit the table is left out,
// with the reason, so that no change on the source can stop the stream. checks.ts reports those.

import type { TableShape } from "../../../catalog/shape.ts";
import type { Choices } from "../choices.ts";
import { freeName } from "../names.ts";
import type { TableRule } from "../rule_schema.ts";
import { COMMIT_TIME_TYPE, type Placement, storedColumnsOf, type Target } from "../target.ts";
import { isTime, sqlTypeOf } from "../types.ts";
import { bindingOf, textOf } from "./binding.ts";
import { enclosed, expiryOf, namesIn, withNames } from "./expressions.ts";
import type { Probes } from "./probes.ts";
import { isPlacing } from "./rules.ts";
import { isChosenType, parseType } from "./types.ts";

/** `target` has the columns for `shape`. `old` is what it takes the place of. */
export function withRule(
  { rule: _rule, placement: _placement, commitTimeName: _name, ...target }: Target,
  shape: TableShape,
  old: Target | undefined,
  { choices, probes }: { readonly choices: Choices; readonly probes: Probes },
): Target {
  const wanted = choices.rules.commitTimeColumnOf(shape);
  const taken = new Set(wanted ? storedColumnsOf(target.columns).map(({ name }) => name) : []);
  const timed = { ...target, ...wanted && { commitTimeName: freeName(wanted, taken) } };
  const rule = choices.rules.of(shape);
  if (!rule) return timed;
  const fitting = new Fitting(timed, bindingOf(rule, shape, old), probes, wanted);
  fitting.checkTypes(rule);
  // While a log is loaded its rows are staged by their key, and only the log itself is placed.
  const isPlaced = isPlacing(rule) && (target.isLog || !choices.isLog(shape));
  const placement = isPlaced ? fitting.placementOf(rule) : undefined;
  const { ids, problems } = fitting;
  return {
    ...timed,
    ...placement && { placement },
    rule: { text: textOf(rule), ids: [...ids], problems },
  };
}

/** Whether a table may now have to hold rows that its TTL has removed. A renamed column changes nothing. */
export function regainsExpiredRows(old: Target, target: Target): boolean {
  const [was, is] = [old, target].map(({ placement }) => placement?.ttl);
  if (!was || was.sql === is?.sql) return false;
  return old.rule?.text !== target.rule?.text || `${was.columns}` !== `${is?.columns}`;
}

class Fitting {
  readonly problems: string[] = [];

  /** @param commitTime The commit-time column, as the rule would name it. */
  constructor(
    private readonly target: Target,
    readonly ids: ReadonlyMap<string, number>,
    private readonly probes: Probes,
    private readonly commitTime: string | undefined,
  ) {}

  checkTypes({ types = {} }: TableRule): void {
    for (const [name, text] of Object.entries(types)) {
      const [id] = this.#idsOf("types", [name]);
      const column = this.target.columns.find((each) => each.id === id);
      if (!column || isChosenType(column.type, parseType(text)!)) continue;
      const own = column.isText ? "has to be text" : `is ${sqlTypeOf(column.type)} by default`;
      this.problems.push(`types cannot make "${name}" ${text}, since it ${own}`);
    }
  }

  placementOf(rule: TableRule): Placement | undefined {
    const order = this.#idsOf("order-by", rule["order-by"] ?? []);
    const partition = this.#expressionOf("partition-by", rule["partition-by"]);
    const ttl = this.#expressionOf("ttl", rule.ttl);
    if (order.length === 0 && !partition && !ttl) return undefined;
    return { order: [...new Set(order)], ...partition && { partition }, ...ttl && { ttl } };
  }

  #idsOf(key: string, names: readonly string[]): number[] {
    return names.flatMap((name) => {
      const id = this.ids.get(name);
      if (id === undefined) this.problems.push(`${key} has "${name}", which is no copied column`);
      return id ?? [];
    });
  }

  #expressionOf(key: "partition-by" | "ttl", text: string | undefined): Placement["ttl"] {
    if (text === undefined) return undefined;
    const { columns, commitTimeName, isLog } = this.target;
    const names = new Map<string, string>();
    const types = new Map<string, string>();
    const ids = new Set<number>();
    for (const word of namesIn(text)) {
      const column = columns.find(({ id }) => id === this.ids.get(word));
      if (!column && word !== this.commitTime) continue;
      if (!column && !isLog) {
        // An older version of the row would lie elsewhere, or expire at another time.
        this.problems.push(`${key} has the commit-time column, which only a log can be placed by`);
        return undefined;
      }
      const name = column?.name ?? commitTimeName!;
      names.set(word, name);
      types.set(name, column ? sqlTypeOf(column.type, column.isNullable) : COMMIT_TIME_TYPE);
      if (column) ids.add(column.id);
    }
    if (types.size === 0) {
      this.problems.push(`${key} "${text}" uses no copied column`);
      return undefined;
    }
    const times = columns.filter(({ id, type }) => ids.has(id) && isTime(type) && !type.isArray);
    const current = withNames(text, names);
    const sql = key === "ttl"
      ? expiryOf(current, times.map(({ name }) => name))
      : enclosed(current);
    const clause = key === "ttl" ? "TTL" : "PARTITION BY";
    const refusal = this.probes.refusalOf({ clause, sql, columns: [...types] });
    if (refusal === undefined) return { sql, columns: [...ids] };
    this.problems.push(`${key} "${text}" does not fit the table. ${refusal}`);
    return undefined;
  }
}

// The planner's question, by types alone. conversions.ts answers it for whole columns.

import { conversionOf as columnConversionOf } from "./conversions.ts";
import type { ColumnType } from "./types.ts";

export function conversionOf(from: ColumnType, to: ColumnType, name: string): string | undefined {
  const column = { id: 1, name, isNullable: false };
  const [old, current] = [{ ...column, type: from, form: "old" }, {
    ...column,
    type: to,
    form: "",
  }];
  return columnConversionOf(old, current)?.value;
}

// COPY prints an enum's labels as they are at that moment, and not as its snapshot has them. If one label
// is renamed during a load, each text still means one value. If two are, they may have swapped names.

import type { DataType, TableShape } from "../catalog/shape.ts";
import { WalsieveError } from "../base/errors.ts";
import type { Connection } from "../pg/connection.ts";

/** Ends the load's transaction. It fails if what was copied may have one value's label for another. */
export async function requireDistinctLabels(
  connection: Connection,
  tables: readonly TableShape[],
): Promise<void> {
  const enums = new Set(tables.flatMap(({ columns }) => columns.flatMap((c) => enumsIn(c.type))));
  if (enums.size === 0) return;
  // `xmin` also shows a label that was renamed and has its old name again.
  const read = (): Promise<(string | null)[][]> =>
    connection.query(
      "SELECT oid, xmin, enumtypid::regtype FROM pg_enum WHERE enumtypid = ANY ($1)",
      [
        `{${[...enums]}}`,
      ],
    );
  const before = new Map((await read()).map(([oid, xmin]) => [oid, xmin]));
  await connection.query("COMMIT");
  const changed = (await read()).filter(([oid, xmin]) => before.get(oid) !== xmin);
  for (const [type, labels] of Map.groupBy(changed, ([, , type]) => type)) {
    if (labels.length < 2 || !labels.some(([oid]) => before.has(oid))) continue;
    throw new WalsieveError(
      "SOURCE_REFUSED",
      `Several labels of enum ${type} changed during the load, so the copied rows may confuse them`,
      "Run again, which repeats the load",
    );
  }
}

function enumsIn(type: DataType | undefined): number[] {
  switch (type?.kind) {
    case "enum":
      return [type.oid];
    case "array":
      return enumsIn(type.element);
    case "domain":
      return enumsIn(type.base);
    case "range":
      return enumsIn(type.subtype);
    case "multirange":
      return enumsIn(type.range);
    case "composite":
      return type.columns.flatMap((column) => enumsIn(column.type));
    default:
      return [];
  }
}

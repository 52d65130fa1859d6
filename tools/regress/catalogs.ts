// Compares a shadow's catalogs with its source's.

import type { Cluster } from "../postgres/cluster.ts";
import { run } from "../process.ts";
import { compareLines, type Report } from "./differences.ts";
import { databasesOf } from "./source.ts";

export interface CatalogCounts {
  databases: number;
  catalogs: number;
  rows: number;
  indexes: number;
}

/** The shadow has no statistics and no large objects. */
const CATALOGS = `SELECT oid::regclass FROM pg_class WHERE relkind = 'r' AND oid < 16384
  AND relname NOT IN ('pg_statistic', 'pg_statistic_ext_data', 'pg_largeobject') ORDER BY 1`;

/** A line for each row, with its place in the heap. Printing a row reads its TOAST too. */
const ROWS = `SELECT format('COPY (SELECT %L, ctid, * FROM %s ORDER BY ctid) TO STDOUT', oid, oid)
  FROM (${CATALOGS}) catalogs \\gexec`;

/** amcheck also looks up every row in each index. */
const INDEXES = `SELECT count(bt_index_check(indexrelid, true)) FROM pg_index
  WHERE indrelid < 16384`;

/** The source must be at rest, the shadow level with it, and amcheck in every database. */
export async function compareCatalogs(
  source: Cluster,
  shadowUrl: string,
  report: Report,
): Promise<CatalogCounts> {
  const counts: CatalogCounts = { databases: 0, catalogs: 0, rows: 0, indexes: 0 };
  for (const database of await databasesOf(source)) {
    const url = shadowUrl.replace(/@\/[^?]*/, `@/${encodeURIComponent(database)}`);
    const onShadow = async (input: string): Promise<string> => {
      const args = ["-XAtq", "-v", "ON_ERROR_STOP=1", url];
      const { code, stdout, stderr } = await run(`${source.bin}/psql`, args, {
        input,
        check: false,
      });
      if (code !== 0) report(`The shadow's database ${database}: ${stderr.trim()}`);
      return stdout.trimEnd();
    };
    const [expected, found] = (await Promise.all([source.sql(ROWS, database), onShadow(ROWS)]))
      .map((text) => Map.groupBy(text.split("\n"), (line) => line.split("\t", 1)[0]));
    for (const catalog of (await source.sql(CATALOGS, database)).split("\n")) {
      const rows = expected.get(catalog) ?? [];
      compareLines(`Catalog ${catalog} of ${database}`, rows, found.get(catalog) ?? [], report);
      counts.catalogs++;
      counts.rows += rows.length;
    }
    counts.indexes += Number(await onShadow(INDEXES));
    counts.databases++;
  }
  return counts;
}

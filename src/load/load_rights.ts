// Which tables a role could not load, found before any load meets them.

import { WalsieveError } from "../base/errors.ts";
import type { Mirror } from "../catalog/mirror.ts";
import type { TableShape } from "../catalog/shape.ts";
import { type Connection, withConnection } from "../pg/connection.ts";
import { quoteIdentifier } from "../pg/quote.ts";
import { requireFollowed, standbyRefused } from "./load_session.ts";

const LACKING = `
  SELECT quote_ident(nspname), quote_ident(relname), may_use, may_select, is_filtered
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace,
    has_schema_privilege(n.oid, 'USAGE') may_use, has_table_privilege(c.oid, 'SELECT') may_select,
    row_security_active(c.oid) is_filtered
  WHERE c.oid = ANY ($1) AND (NOT may_use OR NOT may_select OR is_filtered) ORDER BY 1, 2`;

/** An error for each obstacle to loading these tables of the mirror's database from a server. */
export function loadObstacles(
  conninfo: string,
  mirror: Mirror,
  tables: readonly TableShape[],
  { needsPrimary = false } = {},
): Promise<WalsieveError[]> {
  const database = mirror.view(0).databases().find(({ oid }) => oid === mirror.database)?.name;
  return withConnection(conninfo, { database }, async (sql) => {
    await requireFollowed(sql, mirror.cluster.systemId, mirror.database!);
    const missing = await missingRights(sql, tables.map(({ oid }) => oid));
    return needsPrimary && sql.isStandby ? [standbyRefused(), ...missing] : missing;
  });
}

async function missingRights(sql: Connection, oids: readonly number[]): Promise<WalsieveError[]> {
  const role = quoteIdentifier(sql.user);
  const refusal = (what: string, statement: string): WalsieveError =>
    new WalsieveError("SOURCE_REFUSED", `Role ${sql.user} ${what}`, `Run ${statement}`);
  const rows = await sql.query(LACKING, [`{${oids}}`]);
  return rows.flatMap(([schema, name, mayUse, maySelect, isFiltered]) => {
    const table = `${schema}.${name}`;
    return [
      mayUse === "f" && refusal(
        `may not use schema ${schema}, whose tables are to be loaded`,
        `GRANT USAGE ON SCHEMA ${schema} TO ${role};`,
      ),
      maySelect === "f" && refusal(
        `may not read ${table}, which is to be loaded`,
        `GRANT SELECT ON ${table} TO ${role};`,
      ),
      isFiltered === "t" && refusal(
        `is under the row security of ${table}, so it cannot load all its rows`,
        `ALTER ROLE ${role} BYPASSRLS;`,
      ),
    ].filter((error) => error !== false);
  });
}

// Whether ClickHouse would let the user make and fill the tables, asked without trying.

import { WalsieveError } from "../../base/errors.ts";
import type { Findings } from "../../run/inspection.ts";
import type { ClickHouseClient } from "./client.ts";
import { quoteName, quoteText } from "./quote.ts";
import type { Statements } from "./statements.ts";

const PRIVILEGES = ["SELECT", "INSERT", "ALTER TABLE", "CREATE TABLE", "DROP TABLE", "TRUNCATE"];

export async function inspectRights(
  client: ClickHouseClient,
  { database, cluster }: Statements,
  findings: Findings,
): Promise<void> {
  const { user } = client.address;
  const refuse = (message: string, remedy: string): void =>
    findings.fail({ code: "CLICKHOUSE_REFUSED", message, remedy });
  const [[readonly, databaseCount]] = await client.rows(
    `SELECT getSetting('readonly'), count() FROM system.databases WHERE name = ${
      quoteText(database)
    }`,
  );
  if (readonly !== "0") {
    refuse(`ClickHouse's user ${user} is read-only`, "Give it a profile with readonly = 0");
  }
  const needed: [privilege: string, scope: string][] = [
    ...PRIVILEGES,
    ...databaseCount === "0" || cluster !== undefined ? ["CREATE DATABASE"] : [],
  ].map((privilege) => [privilege, `${quoteName(database)}.*`]);
  try {
    for (const [privilege, scope] of needed) {
      const [[isGranted]] = await client.rows(`CHECK GRANT ${privilege} ON ${scope}`);
      if (isGranted !== "0") continue;
      refuse(
        `ClickHouse's user ${user} lacks ${privilege} on ${database}`,
        `Run GRANT ${privilege} ON ${scope} TO ${quoteName(user)} in ClickHouse`,
      );
    }
    if (cluster === undefined) return;
    const hosts = await client.rows(
      `SELECT 1 FROM system.clusters WHERE cluster = ${quoteText(cluster)} LIMIT 1`,
    );
    if (hosts.length > 0) return;
    refuse(`ClickHouse has no cluster ${cluster}`, "Give --cluster one that SHOW CLUSTERS lists");
  } catch (error) {
    // Older servers have no CHECK GRANT, and system.clusters takes a grant that a stream does not need.
    if (!(error instanceof WalsieveError) || error.code !== "CLICKHOUSE_REFUSED") throw error;
    findings.warn({
      code: "NOT_CHECKED",
      message: `Not all of user ${user}'s rights could be checked. ${error.message}`,
      remedy: `See that SHOW GRANTS has ${
        needed.map(([privilege]) => privilege).join(", ")
      } on ${database}`,
    });
  }
}

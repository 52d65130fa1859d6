// A client for the test engine.

import type { Warning } from "../../src/base/errors.ts";
import {
  ClickHouseClient,
  type ClientOptions,
  parseAddress,
} from "../../src/destinations/clickhouse/client.ts";
import { Secret } from "../../src/base/secret.ts";

export { Engine, type Injection } from "../../tools/clickhouse/engine.ts";

/** A refused login. It ends a run as a crash would, where other errors only set a table aside. */
export const FATAL = { kind: "error", code: 516 } as const;

/** `warnings` fills as they come. */
export function clientOf(url: string, options: Partial<ClientOptions> = {}) {
  const warnings: Warning[] = [];
  const client = new ClickHouseClient({
    address: parseAddress(url),
    password: new Secret(""),
    onWarning: (warning) => warnings.push(warning),
    ...options,
  });
  return { client, warnings };
}

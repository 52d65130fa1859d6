// The options of `stream --clickhouse`.

import type { SinkStreamOptions } from "../../commands/stream.ts";
import { type Command, Option } from "../../../cli/commander.ts";
import { parseCount, parsePath } from "../../../cli/input_options.ts";
import { usageError } from "../../../cli/messages.ts";
import { decoding, formatOptions, type PrintFlags } from "../../../cli/print_options.ts";

interface SinkFlags {
  clickhousePasswordFile?: string;
  clickhouseTimeout?: number;
  cluster?: string;
  appendOnly?: string;
  asText?: string[];
  dropTables?: boolean;
  batchRows?: number;
  batchMb?: number;
  batchMs?: number;
}

export interface ClickHouseFlags extends SinkFlags {
  clickhouse?: string;
}

const DEFAULTS = { batchRows: 500_000, batchMb: 8, batchMs: 1000, clickhouseTimeout: 60 };
/** A batch is one buffer, and a timer holds 31 bits of milliseconds. */
const LIMITS = { batchRows: 2 ** 31, batchMb: 1024, batchMs: 3600_000, clickhouseTimeout: 86_400 };

export function withClickHouseOptions(command: Command): Command {
  const add = (one: string, all: string[] = []): string[] => [...all, ...one.split(",")];
  return command
    .optionsGroup("ClickHouse:")
    .addOption(
      new Option("--clickhouse <url>", "keep the tables in http[s]://[user@]host:port/DATABASE")
        .conflicts(["file", "format"]),
    )
    .option(
      "--clickhouse-password-file <path>",
      "its first line is the password (default: CLICKHOUSE_PASSWORD)",
      parsePath,
    )
    .option(
      "--clickhouse-timeout <s>",
      `send an insert again after this long (default: ${DEFAULTS.clickhouseTimeout})`,
      parseCount,
    )
    .option("--cluster <name>", "make replicated tables, ON CLUSTER")
    .option("--append-only <tables>", "keep these as logs of changes, which need no key")
    .option("--as-text <table.column>", "keep a column as PostgreSQL's text; repeat for more", add)
    .option("--drop-tables", "drop a table when its source is dropped")
    .option(
      "--batch-rows <n>",
      `the most rows in a batch (default: ${DEFAULTS.batchRows})`,
      parseCount,
    )
    .option("--batch-mb <mb>", `its largest size (default: ${DEFAULTS.batchMb})`, parseCount)
    .option("--batch-ms <ms>", `its longest wait (default: ${DEFAULTS.batchMs})`, parseCount);
}

/** Undefined without `--clickhouse`. `hasToast` is whether unchanged values are supplied. */
export async function sinking(
  flags: ClickHouseFlags & PrintFlags,
  hasToast: boolean,
): Promise<SinkStreamOptions | undefined> {
  const { clickhousePasswordFile, cluster, appendOnly, asText, dropTables } = flags;
  const bounded = Object.keys(DEFAULTS) as (keyof typeof DEFAULTS)[];
  if (flags.clickhouse === undefined) {
    const given = [clickhousePasswordFile, cluster, appendOnly, asText, dropTables];
    if ([...given, ...bounded.map((name) => flags[name])].every((flag) => flag === undefined)) {
      return;
    }
    throw usageError(
      "Some of these options are for ClickHouse",
      "Pass --clickhouse, or leave them out",
    );
  }
  const { batchRows, batchMb, batchMs, clickhouseTimeout } = { ...DEFAULTS, ...flags };
  for (const name of bounded) {
    const value = flags[name] ?? DEFAULTS[name];
    if (value >= 1 && value <= LIMITS[name]) continue;
    const flag = `--${name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
    throw usageError(
      `Expected ${flag} from 1 to ${LIMITS[name]}, found ${value}`,
      "Pass such a number",
    );
  }
  const { parseAddress, readPassword } = await import("./address.ts");
  const { Choices } = await import("./choices.ts");
  const { readOptions } = await import("../../formats/options.ts");
  const { tables, "strict-names": hasStrictNames } = readOptions(
    "clickhouse",
    { tables: undefined, "strict-names": true },
    formatOptions(flags.option ?? []),
  );
  return {
    ...decoding(flags),
    clickhouse: {
      address: parseAddress(flags.clickhouse),
      password: readPassword(clickhousePasswordFile),
      timeoutMilliseconds: clickhouseTimeout * 1000,
      choices: new Choices({ tables, hasStrictNames, appendOnly, asText, hasToast }),
      bounds: { rows: batchRows, bytes: batchMb * 2 ** 20, milliseconds: batchMs },
      cluster,
      dropsTables: dropTables,
    },
  };
}

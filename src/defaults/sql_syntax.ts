// The built-in functions that the SQL standard calls with keywords, as in `EXTRACT(year FROM x)`.

/** The arguments of a call. Each must be asked for in the order in which it is printed. */
export interface Arguments {
  readonly count: number;
  /** An argument as an expression. */
  print(index: number): string;
  /** The text of an argument that is a constant, and stands for a keyword. */
  keyword(index: number): string;
  isText(index: number): boolean;
  /** As `quote_ident`. */
  quote(name: string): string;
}

type Spell = (args: Arguments) => string | undefined;

/** A clause for an argument that may be missing. */
function optional(args: Arguments, index: number, before: string): string {
  return index < args.count ? before + args.print(index) : "";
}

function trim(side: string): Spell {
  return (args) => `TRIM(${side}${optional(args, 1, " ")} FROM ${args.print(0)})`;
}

/** By the function's name. */
const SPELLINGS: Readonly<Record<string, Spell>> = {
  timezone: ({ count, print }) =>
    count === 1 ? `(${print(0)} AT LOCAL)` : `(${print(1)} AT TIME ZONE ${print(0)})`,
  overlaps: ({ print }) => `((${print(0)}, ${print(1)}) OVERLAPS (${print(2)}, ${print(3)}))`,
  extract: ({ keyword, quote, print }) => `EXTRACT(${quote(keyword(0))} FROM ${print(1)})`,
  is_normalized: ({ count, keyword, print }) =>
    `(${print(0)} IS${count > 1 ? ` ${keyword(1)}` : ""} NORMALIZED)`,
  normalize: ({ count, keyword, print }) =>
    `NORMALIZE(${print(0)}${count > 1 ? `, ${keyword(1)}` : ""})`,
  pg_collation_for: ({ print }) => `COLLATION FOR (${print(0)})`,
  overlay: (args) =>
    `OVERLAY(${args.print(0)} PLACING ${args.print(1)} FROM ${args.print(2)}` +
    `${optional(args, 3, " FOR ")})`,
  position: ({ print }) => `POSITION((${print(1)}) IN (${print(0)}))`,
  substring(args): string | undefined {
    const { count, print, isText } = args;
    if (!isText(1)) return `SUBSTRING(${print(0)} FROM ${print(1)}${optional(args, 2, " FOR ")})`;
    if (count < 3) return undefined;
    return `SUBSTRING(${print(0)} SIMILAR ${print(1)} ESCAPE ${print(2)})`;
  },
  btrim: trim("BOTH"),
  ltrim: trim("LEADING"),
  rtrim: trim("TRAILING"),
  system_user: () => "SYSTEM_USER",
  xmlexists: ({ print }) => `XMLEXISTS((${print(0)}) PASSING (${print(1)}))`,
};

/** Undefined if PostgreSQL prints the call like any other. */
export function inSqlSyntax(name: string, args: Arguments): string | undefined {
  return Object.hasOwn(SPELLINGS, name) ? SPELLINGS[name](args) : undefined;
}

/** By `SQLValueFunctionOp`. Those that come twice are without a precision and with one. */
export const VALUE_FUNCTIONS: readonly string[] = [
  "CURRENT_DATE",
  ...["CURRENT_TIME", "CURRENT_TIMESTAMP", "LOCALTIME", "LOCALTIMESTAMP"].flatMap((n) => [n, n]),
  "CURRENT_ROLE",
  "CURRENT_USER",
  "USER",
  "SESSION_USER",
  "CURRENT_CATALOG",
  "CURRENT_SCHEMA",
];

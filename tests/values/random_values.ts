// Seeded generators of input text for PostgreSQL's types.

import { Random } from "../support/random.ts";

type Generate = () => string;

const random = new Random(2);
const { below, chance, pick } = {
  below: random.below.bind(random),
  chance: random.chance.bind(random),
  pick: random.pick.bind(random),
};

const list = (most: number, item: Generate, least = 0) =>
  Array.from({ length: least + below(most - least + 1) }, item);
const either = (...choices: Generate[]) => pick(choices)();
const maybe = (text: string) => chance(50) ? text : "";
const digits = (most: number) => list(most, () => String(chance(30) ? 0 : below(10)), 1).join("");
const bytes = (length: number) => Uint8Array.from({ length }, () => below(256));
const quoted = (text: string) => `"${text.replace(/["\\]/g, "\\$&")}"`;
export const literal = (text: string) => `'${text.replaceAll("'", "''")}'`;

/** Of any width up to `bits`, so that small numbers are as likely as large ones. */
const integer = (bits: number) =>
  BigInt.asIntN(1 + below(bits), new DataView(bytes(8).buffer).getBigInt64(0));

const CHARACTERS = [..."abcxyz019 ,;(){}[]\"\\'\t\n\r\v\f\b\x01\x1f\x7f!#é日😀", "NULL", "null"];
const text = () => list(pick([2, 6, 30]), () => pick(CHARACTERS)).join("");
const label = () => list(12, () => pick([..."abXY09_"]), 1).join("");

const numeric = () =>
  `${maybe("-")}${digits(pick([3, 9, 40]))}${maybe(`.${digits(pick([2, 9, 70]))}`)}` +
  (chance(20) ? `e${below(600) - 300}` : "");

const decimal = (most: number, exponents: number) =>
  `${maybe("-")}${digits(most)}e${below(exponents) - 20}`;
const float4 = () =>
  either(() => String(new Float32Array(bytes(4).buffer)[0]), () => decimal(8, 45));
export const finiteFloat4 = () => decimal(9, 40);
const float8 = () =>
  either(
    () => String(new Float64Array(bytes(8).buffer)[0]),
    () => decimal(17, 60),
    () => decimal(4, 60),
    () => String(Number(integer(54)) / 2 ** below(12)),
  );
const point = () => `(${decimal(17, 30)},${decimal(3, 30)})`;

const two = (limit: number, least = 0) => String(least + below(limit)).padStart(2, "0");
const time = () => `${two(24)}:${two(60)}:${two(60)}${maybe(`.${digits(6)}`)}`;
const moment = (lastYear: number, suffix: string) => {
  const ancient = chance(15);
  const year = ancient ? 1 + below(4700) : pick([1 + below(lastYear), 1600 + below(900)]);
  const date = `${String(year).padStart(4, "0")}-${two(12, 1)}-${two(28, 1)}`;
  return `${date} ${suffix}${ancient ? " BC" : ""}`;
};
const zone = () => `${pick(["+", "-"])}${two(16)}${maybe(`:${two(60)}${maybe(`:${two(60)}`)}`)}`;
const sometimes = (bits: number) => chance(65) ? integer(bits) : 0;
const interval = () =>
  `${sometimes(31)} months ${sometimes(31)} days ${sometimes(40)} seconds ${sometimes(62)} us`;

const inet = () =>
  either(
    () => `${bytes(4).join(".")}${maybe(`/${below(33)}`)}`,
    () => {
      const zeros = pick([30, 60, 85]);
      const group = () => (chance(zeros) ? 0 : pick([1, 0xffff, below(0x10000)])).toString(16);
      return `${list(8, group, 8).join(":")}${maybe(`/${below(129)}`)}`;
    },
  );

function json(depth = 3): string {
  const most = depth === 1 && chance(10) ? 70 : 4;
  if (depth > 0 && chance(65)) {
    if (chance(50)) return `[${list(most, () => json(depth - 1))}]`;
    return `{${list(most, () => `${JSON.stringify(text())}: ${json(depth - 1)}`)}}`;
  }
  return either(
    () => JSON.stringify(text()),
    () => numeric().replace(/^(-?)0+(?=\d)/, "$1"),
    () => pick(["true", "false", "null"]),
  );
}

const METHODS = ["type()", "size()", "abs()", "floor()", "ceiling()", "double()", "keyvalue()"];
const METHODS_17 = [
  ...["bigint", "boolean", "date", "decimal", "integer", "number", "string"].map((m) => `${m}()`),
  ...["time", "time_tz", "timestamp", "timestamp_tz"].flatMap((m) => [`${m}()`, `${m}(3)`]),
  ...["decimal(5)", "decimal(+7,-2)"],
];

function jsonpath(major: number): string {
  const string = () => JSON.stringify(text());
  const level = () => pick(["0", "2", "7", "last"]);
  const methods = major >= 17 ? [...METHODS, ...METHODS_17] : METHODS;
  const step = (depth: number, atoms: string[]): string => {
    const index = () => expression(depth - 1, [...atoms, "last"]);
    return either(
      () => `.${string()}`,
      () => pick([".*", "[*]", ".**", `.**{${level()}}`, `.**{${level()} to ${level()}}`]),
      () => `.${pick([...methods, "datetime()", `datetime(${string()})`])}`,
      () => `[${list(3, () => index() + maybe(` to ${index()}`), 1)}]`,
      () => ` ? (${predicate(depth - 1, [...atoms, "@"])})`,
    );
  };
  const expression = (depth: number, atoms: string[]): string => {
    if (depth <= 0) return pick([...atoms, "null", "true", "false", "1.50", "-2e3", string()]);
    const operand = () => `(${expression(depth - 1, atoms)})`;
    return either(
      () => `${operand()} ${pick([..."+-*/%"])} ${operand()}`,
      () => `${pick([..."+-"])}${operand()}`,
      () => `${operand()}${list(3, () => step(depth, atoms)).join("")}`,
      () => `(${predicate(depth - 1, atoms)})${step(depth, atoms)}`,
    );
  };
  const predicate = (depth: number, atoms: string[]): string => {
    const value = () => expression(depth - 1, atoms);
    const inner = () => `(${predicate(depth - 1, atoms)})`;
    const comparison = () => `${value()} ${pick(["==", "!=", "<", ">", "<=", ">="])} ${value()}`;
    return depth <= 0 ? comparison() : either(
      comparison,
      () => `${inner()} ${pick(["&&", "||"])} ${inner()}`,
      () => either(() => `!${inner()}`, () => `${inner()} is unknown`, () => `exists (${value()})`),
      () => `${value()} starts with ${string()}`,
      () =>
        `${value()} like_regex "a\\\\.${label()}" flag "${pick(["", "i", "sm", "xq", "ismq"])}"`,
    );
  };
  return maybe("strict ") + pick([expression, predicate])(below(4), ["$", `$${string()}`]);
}

function query(depth: number, operand: Generate, operators: string[]): string {
  const inner = () => `(${query(depth - 1, operand, operators)})`;
  if (depth === 0 || chance(20)) return operand();
  return chance(25) ? `!${inner()}` : `${inner()} ${pick(operators)} ${inner()}`;
}

const subset = (letters: string) => [...letters].filter(() => chance(30)).join("");
const lexeme = () => literal(`${text()}x`.replaceAll("\\", "\\\\"));
const position = () => `${1 + below(16383)}${pick(["", "A", "B", "C"])}`;
const repeats = () => pick(["", "", "{2}", "{0}", "{,}", "{3,}", "{,4}", "{1,65535}", "{2,9}"]);
const variants = () => maybe("!") + list(3, () => label() + subset("%@*"), 1).join("|");

/** An array of up to three dimensions, with NULLs and now and then other bounds. */
function array(element: Generate, delimiter = ","): string {
  const lengths = Array.from({ length: pick([0, 1, 1, 1, 2, 3]) }, () => 1 + below(3));
  if (lengths.length === 0) return "{}";
  const nulls = pick([0, 30]);
  const part = (depth: number): string => {
    if (depth === lengths.length) return chance(nulls) ? "NULL" : quoted(element());
    return `{${list(lengths[depth], () => part(depth + 1), lengths[depth]).join(delimiter)}}`;
  };
  const bounds = lengths.map((length) => {
    const lower = below(5) - 2;
    return `[${lower}:${lower + length - 1}]`;
  });
  return (chance(25) ? `${bounds.join("")}=` : "") + part(0);
}

const record = (...fields: Generate[]) =>
  `(${fields.map((field) => chance(20) ? "" : quoted(field()))})`;

/** `ordered` gives two bounds, the lower one first. */
function range(ordered: () => string[]): string {
  const [lower, upper] = ordered().map((bound) => chance(10) ? "" : quoted(bound));
  return chance(5) ? "empty" : `${pick([..."[("])}${lower},${upper}${pick([..."])"])}`;
}
const multirange = (ordered: () => string[]) => `{${list(12, () => range(ordered))}}`;
const numbers = (suffix: Generate) => () => {
  const lower = below(30000);
  return [lower, lower + 1 + below(300)].map((bound) => bound + suffix());
};
const whole = numbers(() => "");
const fractional = numbers(() => maybe(`.${digits(pick([3, 300]))}`));
const words = () => {
  const prefix = label();
  return [..."ab"].map((letter) => prefix + letter + text().repeat(pick([1, 1, 20])));
};
const mood = () => pick(["sad", "so so", "NULL", "", 'a"b']);
const inner = () => record(() => pick([..."tf"]), text, () => `${integer(64)}`, () => array(mood));

const NESTED_TYPES = `
  CREATE EXTENSION hstore; CREATE EXTENSION ltree;
  CREATE TYPE mood AS ENUM ('sad', 'so so', 'NULL', '', 'a"b');
  CREATE TYPE textrange AS RANGE (subtype = text, collation = "C");
  CREATE TYPE smallrange AS RANGE (subtype = int2);
  CREATE TYPE leaf AS (a bool, b text, c int8, d mood[]);
  CREATE DOMAIN leaves AS leaf[];
  CREATE TYPE branch AS (a int2, b leaves, c numeric, d leaf, e textrange, f float8, g jsonb);`;

/** A script that makes a table of random values of one type. */
export function randomTable(type: string, count: number, generate: Generate): string {
  const table = `random_${type.replace("[]", "_array").replace(/\W/g, "_")}`;
  const rows = Array.from({ length: count }, () => `(${literal(generate())})`);
  return `CREATE TABLE ${table} (v ${type}); INSERT INTO ${table} VALUES ${rows};`;
}

export function randomTables(major: number): string {
  const tables: [string, number, Generate][] = [
    ["int4", 500, () => `${integer(32)}`],
    ["int8", 3000, () => `${integer(64)}`],
    ["money", 300, () => `${maybe("-")}${digits(16)}.${two(100)}`],
    ["float4", 10000, float4],
    ["float8", 10000, float8],
    ["numeric", 4000, numeric],
    ["numeric(12,2)", 500, () => `${maybe("-")}${digits(9)}.${digits(3)}`],
    ["date", 2000, () => moment(5874897, "")],
    ["time", 500, time],
    ["timetz", 500, () => time() + zone()],
    ["timestamp", 2000, () => moment(294275, time())],
    ["timestamptz", 3000, () => moment(294275, time() + zone())],
    ["interval", 3000, interval],
    ["inet", 3000, inet],
    ["uuid", 200, () => bytes(16).toHex()],
    ["bytea", 200, () => `\\x${bytes(below(200)).toHex()}`],
    ["varbit", 200, () => list(70, () => pick([..."01"])).join("")],
    ["path", 100, () => chance(50) ? `[${list(5, point, 1)}]` : `(${list(5, point, 1)})`],
    ["polygon", 100, () => `(${list(5, point, 1)})`],
    ["jsonb", 1500, json],
    ["jsonpath", 1500, () => jsonpath(major)],
    ["tsvector", 300, () => list(6, () => lexeme() + maybe(`:${list(4, position, 1)}`)).join(" ")],
    ["tsquery", 600, () => {
      const operand = () => lexeme() + maybe(`:${pick([..."*AD"])}${subset("*ABCD")}`);
      return query(4, operand, ["&", "|", "<->", "<0>", "<300>"]);
    }],
    [
      "hstore",
      300,
      () => `${list(5, () => `${quoted(text())}=>${pick([quoted(text()), "NULL"])}`)}`,
    ],
    ["ltree", 200, () => list(6, label).join(".")],
    ["lquery", 400, () => list(5, () => either(variants, () => "*") + repeats(), 1).join(".")],
    ["ltxtquery", 400, () => query(4, () => label() + subset("%@*"), ["&", "|"])],
    ["int2[]", 200, () => array(() => `${integer(16)}`)],
    ["int8[]", 200, () => array(() => `${integer(64)}`)],
    ["numeric[]", 200, () => array(numeric)],
    ["text[]", 600, () => array(text)],
    ["timetz[]", 100, () => array(() => time() + zone())],
    ["box[]", 100, () => array(() => `${point()},${point()}`, ";")],
    ["int8range", 200, () => range(whole)],
    ["numrange", 200, () => range(fractional)],
    ["textrange", 300, () => range(words)],
    ["int4multirange", 200, () => multirange(whole)],
    ["int8multirange", 200, () => multirange(whole)],
    ["smallmultirange", 200, () => multirange(whole)],
    ["nummultirange", 200, () => multirange(fractional)],
    ["textmultirange[]", 100, () => array(() => multirange(words))],
    ["leaf", 300, inner],
    ["branch[]", 100, () => {
      const fields = [() => array(inner), numeric, inner, () => range(words), float8];
      return array(() => record(() => `${integer(16)}`, ...fields, () => json(1)));
    }],
  ];
  return NESTED_TYPES + tables.map((table) => randomTable(...table)).join("\n");
}

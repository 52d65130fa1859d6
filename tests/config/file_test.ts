// How a configuration file is read, and what is said of its mistakes.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { homedir } from "node:os";
import * as fc from "npm:fast-check@5.0.1";
import { changesCommand } from "../../cli/changes.ts";
import { readSettings } from "../../cli/config/settings.ts";
import { MAX_BYTES, readToml } from "../../cli/config/toml.ts";
import { streamCommand } from "../../cli/stream.ts";
import { WalsieveError } from "../../src/base/errors.ts";
import { parseConninfo } from "../../src/pg/conninfo.ts";
import { fromRoot } from "../../tools/root.ts";
import { walsieve } from "../support/cli.ts";
import { Scratch } from "../support/fixtures.ts";
import { read } from "../support/sources.ts";
import { flagsOf } from "./support.ts";

const SECRET = "hunter2";

function saved(scratch: Scratch, content: string | Uint8Array) {
  const bytes = typeof content === "string" ? new TextEncoder().encode(content) : content;
  return `${scratch.folder({ "w.toml": bytes })}/w.toml`;
}

/** Each as `line: message. remedy`. */
async function mistakesIn(path: string) {
  const show = ({ position, message, remedy }: WalsieveError) =>
    `${position.line}: ${message}. ${remedy}`;
  try {
    return (await readSettings(path, readToml(path), streamCommand().options)).mistakes.map(show);
  } catch (error) {
    assert(error instanceof WalsieveError, `${error}`);
    return [show(error)];
  }
}

Deno.test("each flag of stream and changes means the same as a key", async () => {
  using scratch = new Scratch();
  const samples: [RegExp, string][] = [
    [/<(path|dir|file)>/, "/some/where"],
    [/<lsn/, "0/16B3748"],
    [/--first-segment/, "00000001000000000000002A"],
    [/<time>/, "2026-03-01 12:00+01"],
    [/<name\[=value\]>/, "null=-"],
    [/(?:)/, "7"],
  ];
  let count = 0;
  for (const make of [streamCommand, changesCommand]) {
    for (const option of make().options) {
      const name = option.name();
      const value = option.required &&
        (option.argChoices?.at(-1) ?? samples.find(([form]) => form.test(option.flags))![1]);
      const state = make === streamCommand && name !== "state" ? ["--state", "/state"] : [];
      const path = saved(scratch, `${name} = ${JSON.stringify(value || true)}`);
      const byFlag = await flagsOf([...state, `--${name}`, ...value ? [value] : []], make());
      const { config: _, origin: __, ...byFile } = await flagsOf(
        [...state, "--config", path],
        make(),
      );
      assert.deepEqual(byFile, { option: [], ...byFlag }, name);
      count++;
    }
  }
  assert(count > 60);
});

Deno.test("a file means the same however it is saved and spelt", async () => {
  using scratch = new Scratch();
  const plain = `state = "/s"\nold-rows = false\nslot = false\nmemory = 64\nas-text = ["a.b"]
append-only = "x,y"\n[option]\ninclude-lsn = true\ntables = "é,b"
[tables."public.a"]\norder-by = ["x"]\ntypes = { Some_Name = "String" }\n`;
  const variants = [
    `\ufeff${plain}`,
    plain.replaceAll("\n", "\r\n"),
    plain.trimEnd(),
    plain.replace(/^[\w-]+ =/gm, (key) => `\t${key.replaceAll("-", "_").toUpperCase()}`),
    plain.replace("old-rows = false", "--no-old-rows = 'yes'").replace(
      "slot = false",
      "no-slot = true",
    ),
    plain.replace("64", '"64"').replace('["a.b"]', '"a.b"').replace('["x"]', '"x"'),
    plain.replace('"x,y"', '["x", "y"]').replace('"é,b"', '[\n"é", # one\n"b",\n]'),
    plain.replace(/\[option\]\n.*\n.*/, 'option = ["include_lsn", "tables=é,b"]'),
    plain.replace(/types = .*/, '[tables."public.a".types]\nSome_Name = "String"'),
  ];
  for (const text of [plain, ...variants]) {
    const { config: _, origin: __, ...flags } = await flagsOf(["--config", saved(scratch, text)]);
    assert.deepEqual(flags, {
      state: "/s",
      oldRows: false,
      slot: false,
      memory: 64,
      asText: ["a.b"],
      appendOnly: "x,y",
      option: ["include-lsn", "tables=é,b"],
      tables: { "public.a": { "order-by": ["x"], types: { Some_Name: "String" } } },
    }, text);
  }
});

Deno.test("flags outrank the file, and its paths are relative to it", async () => {
  using scratch = new Scratch();
  const path = saved(
    scratch,
    `source = "postgresql://u:it's%5C@h/d?sslrootcert=ca.pem"\nstate = "s"\nfile = "-"
    spill-dir = "~/spill"\nslot = "a"\nas-text = ["a.b"]\nraw-encoding = true\nold-rows = true
    [option]\ntables = "a"\ninclude_lsn = false\nnull = "-"`,
  );
  const flags = await flagsOf([
    ...["--no-slot", "--config", path, "--as-text", "c.d", "-o", "tables=b", "--no-old-rows"],
    ...["--unset", "raw_encoding", "--unset", "null"],
  ]);
  const beside = (name: string) => path.replace("w.toml", name);
  assert.deepEqual(
    [
      flags.state,
      flags.file,
      flags.spillDir,
      flags.slot,
      flags.asText,
      flags.rawEncoding,
      flags.oldRows,
    ],
    [beside("s"), "-", `${homedir()}/spill`, false, ["c.d"], undefined, false],
  );
  assert.deepEqual(flags.option, ["include-lsn=off", "tables=b"]);
  assert.deepEqual(
    parseConninfo(flags.source!),
    { user: "u", password: "it's\\", host: "h", dbname: "d", sslrootcert: beside("ca.pem") },
  );
});

Deno.test("a mistake is named with its line and its cause, and never with a password", async () => {
  using scratch = new Scratch();
  const head = `# The shop\nsource = "host=db password=${SECRET}"\n`;
  const cases: [string | Uint8Array, RegExp][] = [
    ["sate = 's'", /^3: Unknown key "sate". Did you mean state\?/],
    ["[options]\nnull = '-'", /^3: Unknown key "options". Did you mean option\?/],
    ["[postgres]\nhost = 'db'", /^3: .* The only headings are/],
    ["include-lsn = true", /^3: .* Move it below the heading \[option\]/],
    ["name = 'purchases'", /^3: Unknown key "name". It is a rule for one table/],
    ["config = 'other.toml'", /^3: Unknown key "config"/],
    ["__proto__.memory = 1", /^3: Unknown key "__proto__"/],
    ["[option]\n\nincludelsn = true", /^5: .* Did you mean include-lsn\?/],
    ["[option]\nstate = 's'", /^4: .* Move state above the first \[heading\]/],
    ["memory = 1.5", /^3: The value of memory is wrong. Expected a whole number/],
    ["memory = [1, 2]", /^3: Expected one value for memory, found a list/],
    ["format = 'xml'", /^3: .* Allowed choices are deltaflood, json, wal2json/],
    ["as-text = [\n'a.b',\ntrue]", /^5: Expected text or a number for as-text, found true/],
    ["old-rows = 'maybe'", /^3: Expected true or false for old-rows, found text/],
    ["old-rows = true\nno_old_rows = true", /^4: Line 3 has set this already/],
    ["memory = 1\nmemory = 2", /^4: .* Defining a key multiple times/],
    ["state = ''", /^3: .* Expected a path/],
    ["tables = ['a']", /^3: .* To choose tables, write table = /],
    ["[tables.public.a]\nname = 'b'", /^3: .* Put quotes .* \[tables."public.a"\]/],
    [
      "[tables.'public.a']\nodrer-by = 'b'",
      /^4: Unknown key "odrer-by" .* Did you mean order-by\?/,
    ],
    ["[tables.'public.a']\n\nttl = ''", /^5: In ttl of the rule for public.a: Expected some text/],
    ["[tables.'public.a'.types]\nb = 5", /^4: In types.b of .* Expected text, found a number/],
    ["[[tables]]", /^3: Expected a heading in single brackets/],
    ["state = “s”", /^3: Expected a straight quote/],
    ['state = "s”\nmemory = 1', /^3: Expected a straight quote/],
    ["state\u00a0= 's'", /^3: Found a no-break space/],
    ["old–rows = true", /^3: Expected a hyphen/],
    ["state = 's'\rmemory = 1", /^3: .* CR alone/],
    ['state = "C:\\Users"', /^3: Found a backslash/],
    ["; a note", /^3: .* Start a comment with #/],
    ["state: s", /^3: .* not YAML/],
    ["old-rows = True", /^3: Expected true or false, in lower case/],
    ["```", /^3: .* Markdown/],
    ["state = s", /^3: This is not TOML, at column 9: .* Text needs quotes/],
    [`a = ${"[".repeat(50_000)}${"]".repeat(50_000)}`, /Values nest more than/],
    [`${"a.".repeat(20)}b = 1`, /^3: Values nest more than/],
    [`password = "${SECRET}"`, /^3: Unknown key "password". PostgreSQL's password goes in source/],
    [`clickhouse = "http://u:${SECRET}@h/d"`, /^3: Found a password/],
    [`[tables.a.types]\nsource = "host=db password=${SECRET}"`, /^4: Found a password/],
    [`[option]\nnull = "postgresql://u:${SECRET}@db"`, /^4: Found a password/],
    [`memory = "${SECRET}"`, /^3: The value of memory is wrong/],
    [Buffer.from(`source = "postgresql://u:${SECRET}@x@db"`), /^1: Cannot read the connection URL/],
    [Buffer.from(`source = "password=${SECRET}`), /^1: .* Unterminated string/],
    [Buffer.from(`\ufeff${head}`, "utf16le"), /^1: Expected UTF-8 .* UTF-16/],
    [Buffer.from(head, "utf16le"), /^1: Expected UTF-8/],
    [Buffer.from(`${head}state = "é"`, "latin1"), /^3: Expected UTF-8 .* Windows-1252/],
    [Buffer.from("# nothing\n"), /has no settings/],
    [Buffer.alloc(MAX_BYTES + 1, "\n"), /at most 1.0 MB/],
  ];
  for (const [content, expected] of cases) {
    const found = await mistakesIn(
      saved(scratch, typeof content === "string" ? head + content : content),
    );
    assert.equal(found.length, 1, `${expected}: ${found}`);
    assert.match(found[0], expected);
    assert(!found[0].includes(SECRET), found[0]);
  }
});

Deno.test("the manual's example is right, and no damage to it gives anything but a mistake", async () => {
  using scratch = new Scratch();
  const [, example] = /```toml\n(.*?)```/s.exec(read("docs/reference/config.md"))!;
  const path = saved(scratch, example);
  assert.deepEqual(await mistakesIn(path), []);
  const edit = fc.tuple(
    fc.nat(example.length),
    fc.nat(12),
    fc.constantFrom("", ..."[]{}\".=,\n#'\\0"),
  );
  await fc.assert(
    fc.asyncProperty(fc.array(edit, { minLength: 1, maxLength: 3 }), async (edits) => {
      const text = edits.reduce(
        (text, [at, length, part]) => text.slice(0, at) + part + text.slice(at + length),
        example,
      );
      Deno.writeTextFileSync(path, text);
      for (const found of await mistakesIn(path)) assert.match(found, /^\d+: /);
    }),
    { seed: 18, numRuns: 500 },
  );
});

Deno.test("the command runs from a file, lists all its mistakes, and places later ones", async () => {
  using scratch = new Scratch();
  const [wal, catalog] = ["wal.gz", "snapshot"].map((end) => fromRoot(`fixtures/demo/shop.${end}`));
  const head = `in = ${JSON.stringify(wal)}\ncatalog = ${JSON.stringify(catalog)}\n`;
  const run = (text: string) => walsieve(["changes", "--config", saved(scratch, head + text)]);
  const [json, good, flags, two, late, rule] = await Promise.all([
    run('format = "json"\n[option]\ninclude-database = false\ninclude-messages = true'),
    run('format = "wal2json"\n[option]\nadd-tables = "*.customer"'),
    walsieve([
      "changes",
      wal,
      "--catalog",
      catalog,
      "--format=wal2json",
      "-o",
      "add-tables=*.customer",
    ]),
    run("memroy = 1\nmemory = 0"),
    run("[option]\nnull = '-'\ninclude-pk = true"),
    run("[tables.customer]\nname = 'c'"),
  ]);
  assert.match(json.stdout, /^\{"op":"insert","schema":"public","table":"customer","xid"/m);
  assert.match(good.stdout, /Corner Bakery/);
  assert.deepEqual(good, flags);
  assert.match(
    two.stderr,
    /"memroy"\n {2}at .*w.toml, line 3\n.*\n.*memory is wrong.*\n.*line 4\n/,
  );
  assert.match(late.stderr, /deltaflood has no option "include-pk".*\n {2}at .*w.toml, line 5\n/);
  assert.match(rule.stderr, /"customer" is for ClickHouse\n {2}at .*w.toml, line 3\n/);
  assert.deepEqual([two.code, late.code, rule.code], [2, 2, 2]);
});

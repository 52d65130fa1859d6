// What only a real process shows: options, streams, messages and exit codes.

import assert from "node:assert/strict";
import { until } from "../../tools/poll.ts";
import { run } from "../../tools/process.ts";
import { WALSIEVE, walsieve } from "../support/cli.ts";
import { compress, flipBit } from "../support/compression.ts";
import {
  assertSameBytes,
  assertSameFiles,
  fixtureFiles,
  fixtureFolder,
  joined,
  MEGABYTE,
  readFolder,
  Scratch,
} from "../support/fixtures.ts";
import { newestMajor } from "../support/majors.ts";
import { filteredFiles, sieve } from "../support/sieve.ts";
import { WalBuilder } from "../support/wal_builder.ts";
import { splitSegments } from "../support/wal_format.ts";

const folder = fixtureFolder(newestMajor);
const wal = joined(fixtureFiles(newestMajor));
const small = new WalBuilder().fillTo(90_000).switch();
const [smallName] = Object.keys(splitSegments(small.wal));
const COMMAND = WALSIEVE.map((word) => `'${word.replaceAll("'", "'\\''")}'`).join(" ");

/** Runs a line of bash in which `walsieve` is the command, and `$1` is the sample's folder. */
function shell(line: string, cwd?: string) {
  const script = `set -o pipefail; walsieve() { ${COMMAND} "$@"; }; ${line}`;
  return run("bash", ["-c", script, "bash", folder], { cwd, check: false });
}

Deno.test("WAL goes from a folder or a pipe to stdout, and the summary to stderr", async () => {
  const { output } = await sieve(wal);
  const named = await walsieve(["filter", folder]);
  assertSameBytes(named.bytes, output);
  assert.match(named.stderr, /^Filtered PostgreSQL \d+ WAL from .*\n +kept +\d.*\n +dropped +\d/);
  for (
    const result of await Promise.all([
      walsieve(["filter", "-q"], { input: wal }),
      walsieve(["filter", "-q", "-"], { input: await compress("zstd", wal) }),
      shell('cat "$1"/* | walsieve filter -q --in -'),
      shell('walsieve filter -q <(cat "$1"/*)'),
    ])
  ) {
    assert.deepEqual([result.code, result.stderr], [0, ""]);
    assertSameBytes(result.bytes, output);
  }
});

Deno.test("--in, --out-dir, --manifest and --no-manifest decide what is written", async () => {
  using scratch = new Scratch();
  const cwd = scratch.folder({ "seg.wal": small.wal });
  const written = async (outDir: string, ...args: string[]) => {
    const result = await walsieve(["filter", "--in", "seg.wal", "--out-dir", outDir, ...args], {
      cwd,
    });
    assert.deepEqual([result.code, result.stdout], [0, ""], result.stderr);
    assert.match(result.stderr, /Wrote 1 segment to/);
    return readFolder(`${cwd}/${outDir}`);
  };
  const usual = await written("deep/filtered/");
  assertSameFiles(usual, await filteredFiles(scratch, [`${cwd}/seg.wal`]));
  assertSameFiles(await written("bare", "--no-manifest"), { "seg.wal": small.expected });
  assertSameFiles(await written("apart", "--manifest", "m.json"), { "seg.wal": small.expected });
  const piped = await walsieve(["filter", "--manifest", "n.json", "seg.wal"], { cwd });
  assertSameBytes(piped.bytes, small.expected);
  for (const name of ["m.json", "n.json"]) {
    assertSameBytes(readFolder(cwd)[name], usual["seg.wal.json"]);
  }
});

Deno.test("A fault prints its code, file, offset, LSN and remedy, and exits 1", async () => {
  using scratch = new Scratch();
  const damaged = flipBit(small.wal, 8 * 100);
  const cwd = scratch.folder({ "seg.wal": damaged });
  for (const [args, place] of [[["seg.wal"], "seg.wal"], [[], "standard input"]] as const) {
    const result = await walsieve(["filter", ...args, "--out-dir", "out"], { cwd, input: damaged });
    const [error, at, remedy, ...rest] = result.stderr.split("\n");
    assert.match(error, /^walsieve: error WAL_BAD_CRC: .*expected checksum 0x\w+, found 0x\w+$/);
    assert.equal(at, `  at ${place}, offset 40, LSN 0/300028`);
    assert.match(remedy, /^ {2}remedy: \w/);
    assert.deepEqual([result.code, rest, readFolder(`${cwd}/out`)], [1, [""], {}]);
  }
});

Deno.test("A pipe that is empty, cut or not WAL is a fault, unless --partial allows it", async () => {
  const cut = small.wal.subarray(0, 50_000);
  for (
    const [input, expected] of [
      ["", /WAL_EMPTY.*\n {2}at standard input, offset 0\n/],
      ["SELECT 1;\n".repeat(9), /WAL_NOT_WAL.*\n {2}at standard input, offset 0\n/],
      [cut, /WAL_TRUNCATED.*\n {2}at standard input, offset 50000, LSN 0\/30C350\n/],
    ] as const
  ) {
    const { code, stderr } = await walsieve(["filter"], { input });
    assert.match(stderr, expected);
    assert.equal(code, 1);
  }
  const { code, stderr, bytes } = await walsieve(["filter", "--partial", "-q"], { input: cut });
  assert.match(stderr, /^walsieve: warning WAL_TRAILING_FRAGMENT: .*\n$/);
  assert.deepEqual([code, bytes.length], [0, cut.length]);
});

Deno.test("A closed pipe ends it quietly, and a full disk does not", async () => {
  const closed = await shell('walsieve filter "$1" | head -c 100');
  assert.deepEqual([closed.code, closed.stderr, closed.bytes.length], [0, "", 100]);
  for (const args of ["--version", "stream --help", "module build --help"]) {
    assert.equal((await shell(`walsieve ${args} | true`)).stderr, "");
  }
  for (const command of ["filter", "classify"]) {
    const full = await shell(`walsieve ${command} "$1" > /dev/full`);
    assert.match(full.stderr, /IO_FAILED: .*standard output: no space left.*\n {2}remedy: Free/);
    assert.equal(full.code, 1);
  }
});

Deno.test("A file that cannot grow leaves nothing behind", async () => {
  using scratch = new Scratch();
  const cwd = scratch.folder();
  const limited = 'trap "" XFSZ; ulimit -f 600; walsieve filter "$1" --out-dir out';
  const { code, stderr } = await shell(limited, cwd);
  assert.match(stderr, /IO_FAILED: Cannot write to out: file too large/);
  assert.deepEqual([code, readFolder(`${cwd}/out`)], [1, {}]);
});

Deno.test("A signal leaves whole files and no temporary ones", async () => {
  using scratch = new Scratch();
  for (const signal of ["SIGINT", "SIGTERM"] as const) {
    const outDir = scratch.path();
    const args = [...WALSIEVE.slice(1), "filter", "--no-manifest", "--out-dir", outDir];
    const child = new Deno.Command(WALSIEVE[0], { args, stdin: "piped" }).spawn();
    const writer = child.stdin.getWriter();
    await writer.write(wal.subarray(0, 1.4 * MEGABYTE));
    const names = () => [...Deno.readDirSync(outDir)].map(({ name }) => name[0]).sort().join("");
    await until("a whole segment and a temporary file", () => names() === ".0");
    child.kill(signal);
    assert.equal((await child.status).code, signal === "SIGINT" ? 130 : 143);
    await writer.abort();
    assert.equal(names(), "0");
  }
});

Deno.test("A redirection cannot make it write to its input", async () => {
  using scratch = new Scratch();
  const source = { [smallName]: small.wal };
  const cwd = scratch.folder(source);
  for (
    const line of [
      `walsieve filter --out-dir . --force < ${smallName}`,
      `walsieve filter --manifest ${smallName} < ${smallName}`,
      `walsieve filter ${smallName} >> ${smallName}`,
      `walsieve filter . 1<> ${smallName}`,
    ]
  ) {
    const { code, stderr } = await shell(line, cwd);
    assert.match(stderr, /error OUTPUT_IS_INPUT/, line);
    assert.equal(code, 1);
    assertSameFiles(readFolder(cwd), source);
  }
});

Deno.test("It needs no more of Deno than to read, write and see the environment", async () => {
  const args = WALSIEVE.slice(1).flatMap((word) => word === "-A" ? ["-RWE", "--no-prompt"] : word);
  const { bytes } = await run(WALSIEVE[0], [...args, "filter"], { input: small.wal });
  assertSameBytes(bytes, small.expected);
});

Deno.test("A terminal gets no WAL, and is not waited on for any", async () => {
  using scratch = new Scratch();
  const onTerminal = (line: string) =>
    run("script", ["-qec", `${COMMAND} ${line}`, "/dev/null"], {
      cwd: scratch.folder({ "seg.wal": small.wal }),
      env: { SHELL: "/bin/sh" },
      check: false,
    });
  for (
    const [line, code, says] of [
      ["filter seg.wal", 2, /standard output is a terminal/],
      ["filter --out-dir out", 2, /standard input is a terminal/],
      ["classify", 2, /standard input is a terminal/],
      ["filter seg.wal --out-dir out", 0, /Wrote 1 segment/],
    ] as const
  ) {
    const result = await onTerminal(line);
    assert.match(result.stdout, says);
    assert.equal(result.code, code);
  }
});

Deno.test("--help gives examples on stdout", async () => {
  for (const command of [[], ["filter"], ["classify"]]) {
    const { code, stdout } = await walsieve([...command, "--help"]);
    assert.match(stdout, /^Usage: walsieve[^]*\nExamples:\n {2}walsieve /);
    assert.equal(code, 0);
  }
});

Deno.test("A mistake in usage exits 2, and writes nothing", async () => {
  using scratch = new Scratch();
  const cwd = scratch.folder();
  for (
    const [args, says] of [
      [[], /Usage:/],
      [["fliter"], /Did you mean filter/],
      [["filter", "--outdir", "out"], /Did you mean --out-dir/],
      [["filter", folder, "--out-dir"], /argument missing/],
      [["filter", folder, "--manifest", ""], /Expected a path/],
      [["snapshot", "--source", `host=${folder}`, "--out", ""], /Expected a path/],
      [["filter", "--manifest", "-"], /Expected the path of a file/],
      [["filter", folder, "--timeline", "0"], /whole number/],
      [["filter", "--timeline", "2"], /the input is a pipe/],
      [["filter", folder, "--state", "state"], /needs --out-dir/],
      [["filter", "--state", "state", "--out-dir", "out"], /a file of its own/],
      [["filter", folder, "--keep-toast"], /without a catalog/],
      [["filter", folder, "-"], /pipe cannot be read along/],
      [["classify", folder, "--by", "colour"], /class, rmgr, record, relation/],
    ] as const
  ) {
    const { code, stdout, stderr } = await walsieve([...args], { cwd });
    assert.match(stderr, says);
    assert.deepEqual([code, stdout, [...Deno.readDirSync(cwd)]], [2, "", []], args.join(" "));
  }
});

// How a restore command is run, and how its archive is explored, on made-up segments.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { RestoreCommand } from "../../src/archive/restore_command/restore_command.ts";
import { concat } from "../../src/base/bytes.ts";
import { namesIn } from "../../src/fs/files.ts";
import { list, read } from "../../src/store/store.ts";
import { segmentName } from "../../src/wal/segment_name.ts";
import { until } from "../../tools/poll.ts";
import { WALSIEVE, walsieve } from "../support/cli.ts";
import {
  assertSameBytes,
  fixtureFiles,
  MEGABYTE,
  Scratch,
  segmentsOf,
} from "../support/fixtures.ts";
import { Random } from "../support/random.ts";

const SEGMENTS = segmentsOf(fixtureFiles(17));
const [FIRST] = Object.keys(SEGMENTS).sort();

const lsnOf = (number: number) => BigInt(number * MEGABYTE);
const nameOf = (timeline: number, number: number) => segmentName(timeline, lsnOf(number), MEGABYTE);
const placeOf = (timeline: number, number: number) => ({
  cluster: { segmentBytes: MEGABYTE },
  lsn: lsnOf(number) + 40n,
  timeline,
});

/** Adds segments that have a header and nothing else. Returns their names. */
function addSegments(folder: string, timeline: number, first: number, last: number) {
  const header = SEGMENTS[FIRST].slice(0, 40);
  return Array.from({ length: last - first + 1 }, (_, index) => {
    const name = nameOf(timeline, first + index);
    new DataView(header.buffer).setBigUint64(8, lsnOf(first + index), true);
    Deno.writeFileSync(`${folder}/${name}`, header);
    Deno.truncateSync(`${folder}/${name}`, MEGABYTE);
    return name;
  });
}

async function listed(command: RestoreCommand) {
  return (await list(command.location)).map(({ name }) => name);
}

function isRunning(pid: string) {
  return existsSync(`/proc/${pid}`) && !/\) Z /.test(Deno.readTextFileSync(`/proc/${pid}/stat`));
}

Deno.test("probing finds any stretch of segments, with few runs of the command", async () => {
  const random = new Random(1);
  for (const length of [1, 2, 3, 8, 9, 300 + random.below(300)]) {
    using scratch = new Scratch();
    const [archive, log] = [scratch.folder(), scratch.path()];
    // The names roll over at segment 4096.
    const first = random.pick([1, 4090]);
    const names = addSegments(archive, 1, first, first + length - 1);
    await using command = new RestoreCommand(`echo %f >> ${log}; ln -s ${archive}/%f %p`);
    command.startAt(placeOf(1, first + random.below(length + 1)), true);
    assert.deepEqual(await listed(command), names);
    const runs = Deno.readTextFileSync(log).trim().split("\n");
    assert(runs.length <= 8 + 4 * Math.log2(length), `${runs.length} runs for ${length}`);
    assert.deepEqual(await listed(command), names);
    assert.equal(Deno.readTextFileSync(log).trim().split("\n").length, runs.length);
  }
});

Deno.test("timelines are found by their history files, before the start and after", async () => {
  using scratch = new Scratch();
  const archive = scratch.folder();
  const histories = { 2: "1\t0/580000\n", 3: "1\t0/580000\n2\t0/A00000\n", 4: "1\t0/380000\n" };
  for (const [timeline, text] of Object.entries(histories)) {
    Deno.writeTextFileSync(`${archive}/0000000${timeline}.history`, text);
  }
  const stretches = [[1, 2, 4], [2, 5, 11], [3, 10, 14], [4, 3, 3]];
  for (const [timeline, first, last] of stretches) addSegments(archive, timeline, first, last);
  for (const [timeline, number] of [[1, 2], [1, 5], [2, 7]]) {
    await using command = new RestoreCommand(`cp ${archive}/%f %p`);
    command.startAt(placeOf(timeline, number), true);
    assert.deepEqual(await listed(command), namesIn(archive), `from ${timeline}, ${number}`);
  }
});

Deno.test("one missing segment does not pass for the end", async () => {
  using scratch = new Scratch();
  const archive = scratch.folder();
  const names = addSegments(archive, 1, 1, 9);
  for (const lost of names.slice(1, -1)) {
    await using command = new RestoreCommand(
      `case %f in ${lost}) echo no route >&2; exit 1;; esac; cp ${archive}/%f %p`,
    );
    command.startAt(placeOf(1, 1), false);
    assert.equal((await listed(command)).at(-1), names.at(-1));
    await assert.rejects(Array.fromAsync(read(`${command.location}/${lost}`)), {
      code: "RESTORE_COMMAND_FAILED",
      message: `The restore command did not give ${lost}: it exited with 1, saying: no route`,
    });
    assert.deepEqual(await listed(command), names.filter((name) => name !== lost));
    assert.match(command.describeEnd()!, new RegExp(`${lost}.*no route`));
  }
});

Deno.test("a fault is told from a missing file as PostgreSQL tells them", async () => {
  const cases: [string, RegExp][] = [
    ["exit 125", /did not give 0+10+1: it exited with 125$/],
    ["true", /did not give .* exited with 0 but wrote no file at %p/],
    ["mkfifo %p", /did not give .* wrote no file/],
    ["echo some > %p; echo on stdout; exit 1", /did not give .* 1, saying: on stdout$/],
    ["echo https://me:hunter2@host/x?token=abc >&2; exit 1", /me:\*+@host\/x\?token=\*+$/],
    ["yes | head -c 3000000; echo why; exit 1", /saying: [y ]{900,1000} why$/],
    ["exit 126", /failed on .* exited with 126/],
    ["no-such-program", /failed on .* exited with 127, saying: .*no-such-program.* not found/],
    ["kill -KILL $$", /failed on .* ended by signal 9/],
    ["case %f in *.history) exit 1;; esac; echo '<html>' > %p", /found 7 bytes that are not/],
  ];
  for (const [text, message] of cases) {
    await using command = new RestoreCommand(`: %f %p\n${text}`, { firstSegment: nameOf(1, 1) });
    await assert.rejects(listed(command), { code: "RESTORE_COMMAND_FAILED", message }, text);
  }
  for (const text of ["", "cp x %p", "cat %f", "cp %f %p %", "curl a%20b/%f -o %p"]) {
    assert.throws(() => new RestoreCommand(text), { code: "USAGE" }, text);
  }
});

Deno.test("a file stays readable while others are fetched, and only a few are kept", async () => {
  using scratch = new Scratch();
  const [archive, log] = [scratch.folder(), scratch.path()];
  const names = addSegments(archive, 1, 1, 20);
  const held = () =>
    namesIn("/proc/self/fd").filter((fd) => {
      try {
        return Deno.readLinkSync(`/proc/self/fd/${fd}`).startsWith(folder());
      } catch {
        return false;
      }
    });
  const folder = () => Deno.readTextFileSync(log).trim();
  {
    await using command = new RestoreCommand(`dirname %p > ${log}; cp ${archive}/%f %p`);
    const first = read(`${command.location}/${names[0]}`);
    const head = (await first.next()).value!;
    await Promise.all(names.map((name) => Array.fromAsync(read(`${command.location}/${name}`))));
    const whole = concat([head, ...await Array.fromAsync(first)]);
    assertSameBytes(whole, Deno.readFileSync(`${archive}/${names[0]}`));
    assert.equal(held().length, 6);
    assert.deepEqual(namesIn(folder()), []);
    assert.equal(Deno.statSync(folder()).mode! & 0o777, 0o700);
  }
  assert.deepEqual([held(), existsSync(folder())], [[], false]);
});

Deno.test("names stay text in any quoting, whatever TMPDIR is", async () => {
  using scratch = new Scratch();
  const archive = scratch.folder(SEGMENTS);
  const TMPDIR = `${scratch.root}/a b'"$(touch pwned)\`touch pwned\`;*\\\n%f`;
  Deno.mkdirSync(TMPDIR);
  const command = `cd ${archive} && cp %f %p && cmp "%f" "%p" && cmp '%f' '%p' &&
    sh -c "cmp %f '%p'" && test %r%% = ${"0".repeat(24)}%% && test 'a\\n' = a\\\\n &&
    echo on stdout && cat`;
  const options = { env: { TMPDIR }, cwd: scratch.root, check: true };
  const args = ["filter", "--restore-command", command, "--first-segment", FIRST];
  const { bytes, stderr } = await walsieve(args, options);
  assertSameBytes(bytes, (await walsieve(["filter", archive], options)).bytes);
  assert.match(stderr, /The WAL ends\. The restore command did not give .*No such file/);
  assert(!existsSync(`${scratch.root}/pwned`) && !existsSync(`${archive}/pwned`));
  await until("the folder to go", () => !namesIn(TMPDIR).some((name) => /^walsieve/.test(name)));
});

Deno.test("the command and its folder end with walsieve, even if that is killed", async () => {
  using scratch = new Scratch();
  const [TMPDIR, pidFile] = [scratch.folder(), scratch.path()];
  // It is a grandchild, and takes no notice of SIGTERM.
  const command = `echo %f > %p; sh -c 'trap "" TERM; echo $$ > ${pidFile}; exec sleep 600'; true`;
  const child = new Deno.Command(WALSIEVE[0], {
    args: [
      ...WALSIEVE.slice(1),
      "classify",
      "--restore-command",
      command,
      "--first-segment",
      FIRST,
    ],
    env: { TMPDIR },
  }).spawn();
  const pid = () => existsSync(pidFile) ? Deno.readTextFileSync(pidFile).trim() : "";
  await until("the command to start", pid);
  const folders = () => namesIn(TMPDIR).filter((name) => name.startsWith("walsieve"));
  assert(isRunning(pid()) && folders().length === 1);
  child.kill("SIGKILL");
  await child.status;
  await until("both to go", () => !isRunning(pid()) && folders().length === 0);
});

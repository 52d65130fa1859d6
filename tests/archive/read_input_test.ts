import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { readInput } from "../../src/archive/read_input.ts";
import { WalsieveError } from "../../src/base/errors.ts";
import { concat } from "../../src/base/bytes.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { run } from "../../tools/process.ts";
import { compress, COMPRESSORS, flipBit, mixedBytes, noise } from "../support/compression.ts";
import { newestMajor } from "../support/majors.ts";
import { Random } from "../support/random.ts";

const folder = Deno.makeTempDirSync({ prefix: "walsieve-input-" });
addEventListener("unload", () => Deno.removeSync(folder, { recursive: true }));

const PAGE_START = Uint8Array.of(0x16, 0xd1, 0x02, 0x00);
const LARGE = concat([
  PAGE_START,
  mixedBytes(new Random(1), 500_000),
  noise(new Random(2), 200_000),
  new Uint8Array(600_000),
  mixedBytes(new Random(1), 300_000),
]);
const SMALL = LARGE.subarray(0, 20_000);
const SKIPPABLE_FRAME = Uint8Array.of(0x50, 0x2a, 0x4d, 0x18, 4, 0, 0, 0, 1, 2, 3, 4);

function save(bytes: Uint8Array, suffix = "") {
  const path = Deno.makeTempFileSync({ dir: folder, suffix });
  Deno.writeFileSync(path, bytes);
  return path;
}

/** All that was yielded, and the fault that followed it, if any. */
async function read(path: string, partial = false) {
  const chunks = [];
  try {
    for await (const chunk of readInput(path, { partial })) chunks.push(Uint8Array.from(chunk));
    return { bytes: concat(chunks) };
  } catch (error) {
    if (!(error instanceof WalsieveError)) throw error;
    return { bytes: concat(chunks), error };
  }
}

async function assertReads(path: string, expected: Uint8Array, label = path) {
  const { bytes, error } = await read(path);
  assert.ifError(error);
  assert.equal(Buffer.compare(bytes, expected), 0, label);
}

async function assertRefused(path: string, message: RegExp, remedy = /./) {
  const { bytes, error } = await read(path);
  assert.equal(error?.code, "ARCHIVE_BAD_COMPRESSION");
  assert.deepEqual(error.position, { file: path, offset: bytes.length });
  assert.match(error.message, message);
  assert.match(error.remedy, remedy);
  return bytes;
}

/** Other test files run in this process too, and open and close files of their own. */
function isOpen(path: string) {
  const file = Deno.statSync(path);
  return [...Deno.readDirSync("/dev/fd")].some(({ name }) => {
    try {
      const { dev, ino } = Deno.statSync(`/dev/fd/${name}`);
      return dev === file.dev && ino === file.ino;
    } catch {
      return false;
    }
  });
}

Deno.test("content decides the format, whatever the name", async () => {
  for (const suffix of ["", ".gz", ".br", ".lzma"]) await assertReads(save(LARGE, suffix), LARGE);
  for (const command of Object.values(COMPRESSORS).filter((name) => !name.startsWith("brotli"))) {
    const bytes = await compress(command, SMALL);
    for (const suffix of ["", ".zst", ".br"]) {
      await assertReads(save(bytes, suffix), SMALL, command);
    }
  }
  await assertReads(save(await compress("brotli", SMALL), ".br.partial"), SMALL);
});

Deno.test("unknown content passes as it is, and an empty file yields nothing", async () => {
  const history = new TextEncoder().encode("1\t0/3000000\tno recovery target specified\n");
  for (const bytes of [history, new Uint8Array(9000), Uint8Array.of(7)]) {
    await assertReads(save(bytes, ".gz"), bytes);
  }
  for (const suffix of ["", ...Object.keys(COMPRESSORS)]) {
    assert.deepEqual(await Array.fromAsync(readInput(save(new Uint8Array(0), suffix))), []);
  }
});

Deno.test("every variant of zstd is read", async () => {
  const variants = ["--fast=5", "-17", "--long=27", "--zstd=wlog=10", "-7 --zstd=wlog=16"];
  for (const options of [...variants, `--no-check --stream-size=${LARGE.length}`]) {
    await assertReads(save(await compress(`zstd ${options}`, LARGE)), LARGE, options);
  }
});

Deno.test("every variant of the other formats is read", async () => {
  const commands = [
    ...["gzip -9", "lz4 -BD -B4", "lz4 -9 -BD -B5 -BX", "lz4 -B4 --no-frame-crc", "lz4 -l"],
    ...["xz -0 --check=crc32", "xz -1 --check=sha256", "xz -1 --check=none"],
    ...["xz -1 -T2 --block-size=300000", "xz --lzma2=dict=4096,lc=1,lp=3,pb=4"],
    ...["xz --format=lzma --lzma1=dict=6144,lc=0,lp=2,pb=0", "brotli -q 1"],
    ...["brotli -q 5 --large_window=26", "xz --delta --lzma2=preset=0"],
    ...["xz --lzma2=dict=128MiB,mf=hc3", "bzip2 -9"],
  ];
  for (const command of commands) {
    const path = save(await compress(command, LARGE), command.startsWith("brotli") ? ".br" : "");
    await assertReads(path, LARGE, command);
  }
  // lz4 records the size only of a file, and xz never does in a .lzma header.
  const sized = await compress(`lz4 --content-size ${save(SMALL)}`, new Uint8Array(0));
  await assertReads(save(sized), SMALL);
  const lzma = await compress(COMPRESSORS[".lzma"], SMALL);
  new DataView(lzma.buffer).setBigUint64(5, BigInt(SMALL.length), true);
  await assertReads(save(lzma), SMALL);
  // The LZMA SDK writes windows of any number of megabytes.
  new DataView(lzma.buffer).setUint32(1, 5 << 20, true);
  await assertReads(save(lzma), SMALL);
});

Deno.test("skippable frames and padding are passed over", async () => {
  for (const command of ["zstd", "lz4", "lz4 -l"]) {
    const parts = [SKIPPABLE_FRAME, await compress(command, SMALL)];
    await assertReads(save(concat([...parts, ...parts, SKIPPABLE_FRAME])), concat([SMALL, SMALL]));
  }
  await assertRefused(save(SKIPPABLE_FRAME.subarray(0, 10)), /end of the file/);
  for (const command of ["gzip", "xz -1"]) {
    await assertReads(save(concat([await compress(command, SMALL), new Uint8Array(512)])), SMALL);
  }
  const member = await compress("gzip", SMALL);
  await assertRefused(save(concat([member, new Uint8Array(8), member])), /only zeros/);
});

for (const [suffix, command] of Object.entries(COMPRESSORS)) {
  Deno.test(`${suffix}: members follow each other, and nothing else may`, async () => {
    const plains = [LARGE, new Uint8Array(0), SMALL];
    const members = await Promise.all(plains.map((plain) => compress(command, plain)));
    await assertReads(save(concat(members), suffix), concat(plains));
    await assertRefused(save(concat([members[2], SMALL.subarray(0, 99)]), suffix), /expected/);
  });

  Deno.test(`${suffix}: a cut file is an error, unless it is partial`, async () => {
    const random = new Random(suffix.length);
    const plain = LARGE.subarray(0, 300_000);
    const whole = await compress(command, plain);
    const seeded = Array.from({ length: 8 }, () => 1 + random.below(whole.length - 1));
    for (const size of [1, 3, 5, 9, 13, ...seeded, whole.length - 4, whole.length - 1]) {
      const path = save(whole.subarray(0, size), suffix);
      await assertRefused(path, new RegExp(`byte ${size} .* end of the file`));
      const { bytes, error } = await read(path, true);
      assert.ifError(error);
      assert.equal(Buffer.compare(bytes, plain.subarray(0, bytes.length)), 0);
      // A block of zstd or bzip2 is decoded whole, so a cut one gives nothing.
      const slack = suffix === ".zst" || suffix === ".bz2" ? 140_000 : 20_000;
      assert(
        bytes.length > plain.length * size / whole.length - slack,
        `${bytes.length} of ${size}`,
      );
    }
  });

  Deno.test(`${suffix}: a flipped bit is caught, as far as the format can tell`, async () => {
    const random = new Random(suffix.length);
    const whole = await compress(command, SMALL);
    const places = Array.from({ length: 60 }, () => 6 + random.below(whole.length - 6));
    for (let edge = 0; edge < 24; edge++) places.push(6 + edge, whole.length - 1 - edge);
    for (const place of places) {
      const damaged = flipBit(whole, 8 * place + random.below(8));
      const { bytes, error } = await read(save(damaged, suffix));
      if (error) assert.equal(error.code, "ARCHIVE_BAD_COMPRESSION");
      // Brotli has no checksum: the damage goes on to the WAL's own.
      else if (suffix === ".br") assert.equal(bytes.length, SMALL.length);
      else assert.deepEqual(bytes, SMALL, `byte ${place}`);
    }
  });

  Deno.test(`${suffix}: two readers take turns, and one that stops closes its file`, async () => {
    const path = save(await compress(command, LARGE), suffix);
    const first = readInput(path);
    const held: Uint8Array = (await first.next()).value;
    await assertReads(save(await compress(command, LARGE.subarray(4)), suffix), LARGE.subarray(4));
    assert.equal(Buffer.compare(held, LARGE.subarray(0, held.length)), 0);
    assert(isOpen(path));
    await first.return(undefined);
    assert(!isOpen(path));
  });

  Deno.test(`${suffix}: a bomb comes out in pieces`, async () => {
    const size = 24 << 20;
    let total = 0;
    for await (
      const chunk of readInput(save(await compress(command, new Uint8Array(size)), suffix))
    ) {
      assert(chunk.length <= 4 << 20);
      total += chunk.length;
    }
    assert.equal(total, size);
  });
}

Deno.test("lz4 block checksums are checked, in a partial file too", async () => {
  const whole = await compress("lz4 -BX --no-frame-crc", noise(new Random(5), 1000));
  const { error } = await read(save(flipBit(whole, 800)), true);
  assert.match(error!.message, /block checksum/);
});

Deno.test("what is not supported is refused with a way round", async () => {
  const lzma = await compress(COMPRESSORS[".lzma"], SMALL);
  new DataView(lzma.buffer).setUint32(1, 1 << 30, true);
  const huge = [lzma, await compress("zstd --long=30", SMALL), Uint8Array.of(0x11, 30, 0, 0)];
  for (const bytes of huge) {
    await assertRefused(save(bytes, ".br"), /128 MB, found 1024 MB/, /pipe/);
  }
  const xz = await compress("xz --lzma2=dict=192MiB,mf=hc3", SMALL);
  await assertRefused(save(xz), /128 MB, found 192 MB/, /pipe/);
  await assertRefused(save(Buffer.from("894c5a4f000d0a1a0a1040", "hex")), /lzop/, /lzop -dc/);
});

Deno.test("a path that cannot be read is IO_FAILED", async () => {
  for (const path of [`${folder}/missing`, folder]) {
    const { error } = await read(path);
    assert.equal(error?.code, "IO_FAILED");
    assert(error.message.startsWith(`Cannot read ${path}: `));
  }
});

Deno.test("a FIFO yields what has arrived, while its writer is still there", async () => {
  for (const [suffix, command] of [["", ""], ...Object.entries(COMPRESSORS)]) {
    // A bzip2 block does not state its length, so its reader waits for the most that it can take.
    if (suffix === ".bz2") continue;
    const path = `${folder}/fifo${suffix}`;
    await run("mkfifo", [path]);
    const reader = readInput(path);
    const pulled = reader.next();
    using writer = await Deno.open(path, { write: true });
    const bytes = command ? await compress(command, SMALL) : SMALL;
    for (const piece of [bytes.subarray(0, 1), bytes.subarray(1, 7), bytes.subarray(7)]) {
      await writer.write(piece);
    }
    const chunk: Uint8Array = (await pulled).value;
    assert(chunk.length > 0);
    assert.equal(Buffer.compare(chunk, SMALL.subarray(0, chunk.length)), 0);
    await reader.return(undefined);
  }
});

Deno.test("- is stdin, and needs no permission", async () => {
  const script = save(
    new TextEncoder().encode(`
      import { readInput } from "${import.meta.resolve("../../src/archive/read_input.ts")}";
      const writer = Deno.stdout.writable.getWriter();
      for await (const chunk of readInput("-")) await writer.write(chunk);`),
    ".js",
  );
  for (const input of [LARGE, await compress("zstd", LARGE), await compress("xz -1", LARGE)]) {
    const { bytes } = await run(Deno.execPath(), ["run", script], { input });
    assert.equal(Buffer.compare(bytes, LARGE), 0);
  }
});

Deno.test("pg_receivewal's partial files are read while it writes them", async () => {
  // Not every build has lz4, but Debian's and conda-forge's from 17 on do.
  await using cluster = await Cluster.create(newestMajor);
  for (const [method, suffix] of [["gzip", ".gz"], ["lz4", ".lz4"]]) {
    const target = `${cluster.folder}/${method}`;
    Deno.mkdirSync(target);
    cluster.own(target);
    const args = ["-D", target, "-n", "--synchronous", `--compress=${method}`];
    const receiver = cluster.tool("pg_receivewal", args, { check: false });
    await cluster.waitFor("SELECT count(*) = 1 FROM pg_stat_replication WHERE state = 'streaming'");
    const [lsn, name, offset] = (await cluster.sql(`
      SELECT FROM pg_switch_wal();
      CREATE TABLE ${method} AS SELECT md5(n::text) FROM generate_series(1, 4000) n;
      SELECT lsn, file_name, file_offset FROM pg_current_wal_flush_lsn() lsn, pg_walfile_name_offset(lsn)
    `)).trim().split("|");
    await cluster.waitFor(`SELECT flush_lsn >= '${lsn}' FROM pg_stat_replication`);

    const path = `${target}/${name}${suffix}.partial`;
    const { bytes, error } = await read(path, true);
    assert.ifError(error);
    const expected = Deno.readFileSync(`${cluster.data}/pg_wal/${name}`).subarray(
      0,
      Number(offset),
    );
    assert.equal(Buffer.compare(bytes.subarray(0, expected.length), expected), 0);
    await assertRefused(path, /end of the file/);
    await cluster.sql("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_replication");
    await receiver;
  }
});

// Damaged conversations with a walsender of our own, on a socket in the target's folder. It must
// answer in whole messages, send only released WAL, and let the client go.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { WalStore } from "../../../src/destinations/shadow/wal_store.ts";
import { SHADOW_APPLICATION, Walsender } from "../../../src/destinations/shadow/walsender.ts";
import { formatLsn } from "../../../src/wal/lsn.ts";
import { int, message } from "../../pg/fake_server.ts";
import { MEGABYTE } from "../../support/fixtures.ts";
import type { Random } from "../../support/random.ts";
import type { Prepare } from "../harness.ts";
import { mutated } from "../mutate.ts";
import { ACCEPTED, HARMLESS } from "../outcome.ts";

const START = BigInt(MEGABYTE);
const [FORK, RELEASED] = [START + 3000n, START + 6000n];
const OPTIONS = `replication\0true\0application_name\0${SHADOW_APPLICATION}\0\0`;
const SSL_REQUEST = Buffer.concat([int(8, 4), int(80877103, 4)]);
const STATUS = Buffer.concat([Buffer.from("r"), Buffer.alloc(32, 1), Buffer.of(1)]);

/** Pairs of a letter and a body. The start-up packet has no letter. */
function conversation(random: Random) {
  const parts: [string, Uint8Array][] = [[
    "",
    Buffer.concat([int(3 << 16, 4), Buffer.from(OPTIONS)]),
  ]];
  const query = (text: string) => parts.push(["Q", Buffer.from(`${text}\0`)]);
  do {
    query(random.pick(["IDENTIFY_SYSTEM", "show wal_segment_size;", "TIMELINE_HISTORY 2", ""]));
    if (random.chance(30)) continue;
    const lsn = formatLsn(START + BigInt(random.below(3000)));
    query(
      `START_REPLICATION ${random.pick(["", "SLOT s "])}${lsn} TIMELINE ${1 + random.below(2)}`,
    );
    parts.push(["d", STATUS], ["d", Buffer.from("h")], ["c", Buffer.of()]);
  } while (random.chance(40));
  return parts;
}

/** The letters of a reply's messages, or with an error its SQLSTATE. */
function checkedReply(reply: Buffer, wal: Uint8Array) {
  const letters = [];
  for (let at = reply[0] === 0x4e ? 1 : 0; at < reply.length;) {
    const letter = String.fromCharCode(reply[at]);
    const body = reply.subarray(at + 5, at += 1 + reply.readUInt32BE(at + 1));
    assert(at <= reply.length && "RSZvTDCIEWdc".includes(letter), `A cut or unknown ${letter}`);
    if (letter === "d" && body[0] === 0x77) {
      const from = Number(body.readBigUInt64BE(1) - START);
      assert(from + body.length - 25 <= RELEASED - START, "It sends WAL that is not released");
      assert(body.subarray(25).equals(wal.subarray(from, from + body.length - 25)));
    }
    letters.push(letter === "E" ? /\0C(\w{5})\0/.exec(body.toString("latin1"))![1] : letter);
  }
  return letters;
}

export default (async (folder) => {
  const timelines = [{ timeline: 1, fromLsn: 0n }, { timeline: 2, fromLsn: FORK }];
  const store = await WalStore.open({
    ...{ folder, startLsn: START, writtenLsn: START, releasedLsn: START },
    history: { timelines, files: new Map([[2, Buffer.from(`1\t${formatLsn(FORK)}\n`)]]) },
    cluster: { major: 17, systemId: 77n, segmentBytes: MEGABYTE },
  });
  const wal = new Uint8Array(9000).map((_, at) => at % 251);
  store.write(START, wal);
  store.release(RELEASED);
  const path = `${folder}/socket`;
  let failure: unknown;
  const sender = new Walsender({ store, path, onFailure: (error) => failure = error });

  return async (random) => {
    const parts = conversation(random);
    const isHarmless = random.chance(10);
    while (!isHarmless && random.chance(70)) {
      const at = random.below(parts.length);
      const [letter, body] = parts[at];
      parts[at] = random.pick<() => [string, Uint8Array]>([
        () => [letter, mutated(new Uint8Array(body), random)],
        () => [
          letter,
          body.map((b) =>
            b >= 0x30 && b <= 0x39 && random.chance(30) ? 0x30 + random.below(10) : b
          ),
        ],
        () => [random.pick([..."QdcfXP\0"]), body],
        () => random.pick(parts),
      ])();
    }
    const whole = new Uint8Array(Buffer.concat([
      ...random.chance(20) ? [SSL_REQUEST] : [],
      ...parts.map(([letter, body]) => message(letter, body)),
    ]));
    const request = isHarmless || random.chance(70) ? whole : mutated(whole, random);
    using socket = await Deno.connect({ transport: "unix", path });
    const cut = random.below(request.length);
    // The walsender may hang up at any point, which fails our writes and may reset our reads.
    await socket.write(request.subarray(0, cut)).then(() => socket.write(request.subarray(cut)))
      .then(() => socket.closeWrite()).catch(() => {});
    const chunks = [];
    const buffer = new Uint8Array(16_384);
    for (let count; (count = await socket.read(buffer).catch(() => null)) !== null;) {
      chunks.push(buffer.slice(0, count));
    }
    while (sender.clientCount > 0) await new Promise((resolve) => setTimeout(resolve));
    if (failure) throw failure;
    const letters = checkedReply(Buffer.concat(chunks), wal);
    const error = letters.find((letter) => letter.length > 1);
    if (!isHarmless) return error ?? ACCEPTED;
    const answers = letters.filter((letter) => letter === "Z").length;
    assert.deepEqual([error, answers], [undefined, 1 + parts.filter(([l]) => l === "Q").length]);
    return HARMLESS;
  };
}) satisfies Prepare;

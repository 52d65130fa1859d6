// The command, with the faults that FAULTS names. They act on the disk and on the shadow's socket, and
// each logs when it fires, so that a test can tell that it did.

import { existsSync, linkSync } from "node:fs";
import { findSockets, shadowUrl, SOCKET_NAME } from "../../src/destinations/shadow/sockets.ts";
import { disk } from "../../src/fs/disk.ts";
import { namesIn } from "../../src/fs/files.ts";
import { cursorIn } from "../../src/run/state_folder.ts";
import { formatLsn, parseLsn } from "../../src/wal/lsn.ts";
import { parseSegmentName } from "../../src/wal/segment_name.ts";
import { until } from "../../tools/poll.ts";
import { run } from "../../tools/process.ts";

const faultLsn = parseLsn(Deno.env.get("FAULT_LSN")!)!;
const state = argumentOf("--state");
const shadow = `${state}/shadow`;

/** Each is given what logs that it has fired. */
const FAULTS = {
  /** No message reaches the shadow before it has replayed all that the cursor releases. */
  "eager shadow": (fire) => holdMessages(fire, ""),

  /** The same, and every session from before that replay is ended. */
  "eager shadow, new sessions": (fire) =>
    holdMessages(
      fire,
      `SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
      WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()`,
    ),

  "slow replay": (fire) => delayCommits(fire, 1),
  "slow second life": (fire) => delayCommits(fire, 2),

  /** The cursor that releases a reclaiming record past FAULT_LSN is written, but not renamed. */
  "kill before the cursor"(fire) {
    const { rename } = disk;
    const cursor = `${state}/cursor`;
    disk.rename = (from, to) => {
      if (to !== cursor || !existsSync(cursor)) return rename(from, to);
      const old = Deno.readFileSync(cursor);
      rename(from, to);
      if (saved().reclaimLsn <= faultLsn) return;
      rename(to, from);
      Deno.writeFileSync(cursor, old, { mode: 0o600 });
      die(fire);
    };
  },

  "kill after the cursor": (fire) => afterSave(() => saved().reclaimLsn > faultLsn && die(fire)),

  /** The shadow has replayed to FAULT_LSN, and none of this run's segments is published. */
  "kill after the release": (fire) => killBeforePublishing(fire, 0),
  "kill in the publication": (fire) => killBeforePublishing(fire, 1),

  /** At the first cursor that gives the shadow more than is done. */
  "kill when ahead": (fire) => afterSave(() => saved().releasedLsn > saved().doneLsn && die(fire)),

  /** At the first cursor that says that the shadow's files are copied. */
  "kill after the copy": (fire) => afterSave(() => saved().releasedLsn > 0n && die(fire)),
} satisfies Record<string, (fire: Fire) => void>;

export type Fault = keyof typeof FAULTS;
type Fire = (details?: object) => void;

function argumentOf(flag: string) {
  return Deno.args[Deno.args.indexOf(flag) + 1];
}

/** What the cursor on disk says. */
function saved() {
  const { doneLsn = 0n, outputs } = cursorIn(state)?.progress ?? {};
  const releasedLsn = outputs?.shadow?.releasedLsn ?? 0n;
  return { doneLsn, releasedLsn, reclaimLsn: outputs?.toast?.reclaimLsn ?? 0n };
}

function die(fire: Fire) {
  fire();
  Deno.kill(Deno.pid, "SIGKILL");
}

/** Calls back once each new cursor is durable, before the program learns that. */
function afterSave(callback: () => unknown) {
  const { syncFolder } = disk;
  disk.syncFolder = async (path) => {
    await syncFolder(path);
    if (path === state) callback();
  };
}

/** psql does the asking, so no fault of this process touches it. */
function askShadow(query: string) {
  const url = shadowUrl(findSockets(shadow), "postgres", "postgres");
  return run(`${argumentOf("--pg-bin")}/psql`, ["-XAtc", query, url], { check: false });
}

/** Waits until the shadow has replayed all that the cursor releases. Returns how far that is. */
async function replay() {
  let releasedLsn = 0n;
  await until("the shadow's replay", async () => {
    releasedLsn = saved().releasedLsn;
    // A page header that the release ends with is never sent.
    const inPage = releasedLsn % 8192n;
    const lsn = formatLsn(inPage <= 40n ? releasedLsn - inPage : releasedLsn);
    const { stdout } = await askShadow(`SELECT pg_last_wal_replay_lsn() >= '${lsn}'`);
    return stdout === "t\n" && saved().releasedLsn === releasedLsn;
  });
  return releasedLsn;
}

/** The end of the WAL that is stored for the shadow, released or not. */
function storedLsn() {
  const last = namesIn(`${shadow}/staged`).filter((name) => name.length === 24).sort().at(-1);
  if (!last) return 0n;
  const { size } = Deno.statSync(`${shadow}/staged/${last}`);
  return parseSegmentName(last, 2 ** 20).lsn + BigInt(size);
}

/** Holds each write to the shadow's socket for its replay, and runs `script` after each new release. */
function holdMessages(fire: Fire, script: string) {
  let held = { lsn: -1n, passing: Promise.resolve() };
  const catchUp = async () => {
    const releasedLsn = await replay();
    if (script) await askShadow(script);
    fire({ released: formatLsn(releasedLsn), stored: formatLsn(storedLsn()) });
  };
  const connect = Deno.connect;
  Deno.connect = (async (options: Deno.UnixConnectOptions) => {
    const socket = await connect(options);
    if (!options.path?.endsWith(`/pg/${SOCKET_NAME}`)) return socket;
    const write = socket.write.bind(socket);
    socket.write = async (bytes) => {
      const lsn = saved().releasedLsn;
      if (lsn !== held.lsn) held = { lsn, passing: held.passing.then(catchUp) };
      await held.passing;
      return await write(bytes);
    };
    return socket;
  }) as typeof connect;
}

/** From its nth start on, the shadow opens as early as it can and then replays no commit. */
function delayCommits(fire: Fire, fromStart: number) {
  const { rename } = disk;
  let starts = 0;
  disk.rename = (from, to) => {
    if (to === `${shadow}/config/postgresql.conf` && ++starts >= fromStart) {
      Deno.writeTextFileSync(from, "recovery_min_apply_delay = 1h\n", { append: true });
      fire();
    }
    rename(from, to);
  };
}

/**
 * Leaves the files as a kill would if several segments fell due at once and only `published` of them
 * had been moved. Until the kill, a move to the archive only makes a second link, and manifests stay.
 */
function killBeforePublishing(fire: Fire, published: number) {
  const { rename, remove } = disk;
  const moves: { from: string; to: string }[] = [];
  const isStaged = (path: string) => path.startsWith(`${shadow}/staged/0`);
  disk.rename = (from, to) => {
    if (!isStaged(from)) return rename(from, to);
    moves.push({ from, to });
    linkSync(from, to);
  };
  disk.remove = (path) => void (moves.length > 0 && isStaged(path) || remove(path));
  afterSave(async () => {
    if (saved().releasedLsn < faultLsn) return;
    await replay();
    for (const { to } of moves) remove(to);
    for (const { from, to } of moves.slice(0, published)) rename(from, to);
    die(fire);
  });
}

for (const name of JSON.parse(Deno.env.get("FAULTS")!) as Fault[]) {
  FAULTS[name]((details) => console.error(JSON.stringify({ event: `fault: ${name}`, ...details })));
}

await import("../../cli/main.ts");

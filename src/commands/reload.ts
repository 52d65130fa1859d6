// `walsieve reload`. See docs/reference/verify.md.

import { type Log, usageError, WalsieveError } from "../base/errors.ts";
import { parseJson, v } from "../base/json.ts";
import { pause, Reminder } from "../base/waiting.ts";
import { formatCount, plural } from "../base/wording.ts";
import { cursorIn, isInUse } from "../run/state_folder.ts";
import { type CopyOptions, fullNameOf, noServer, withCopies } from "./copies.ts";

export interface ReloadOptions extends CopyOptions {
  /** Whether to return only when a running stream has loaded the tables. */
  readonly waits: boolean;
}

interface Request {
  readonly database: string;
  readonly oid: number;
  readonly label: string;
  readonly isTaken: () => boolean;
}

const POLL_MILLISECONDS = 100;

/** The part of a running stream's status that shows how far each table is. */
const STATUS = v.looseObject({
  tables: v.array(v.looseObject({
    database: v.string(),
    oid: v.number(),
    phase: v.string(),
    loaded_rows: v.optional(v.number()),
    estimated_rows: v.optional(v.number()),
    waits_for: v.optional(v.string()),
    last_error: v.optional(v.looseObject({ time: v.string(), message: v.string() })),
    failing: v.optional(v.boolean()),
  })),
});

type TableStatus = v.InferOutput<typeof STATUS>["tables"][number];

export async function reload(options: ReloadOptions): Promise<void> {
  const { stateDir, waits, log } = options;
  const kind = cursorIn(stateDir)?.sourceKind;
  if (kind === "archive") {
    throw noServer("This state follows an archive, and has no server to load from");
  }
  if (kind !== undefined) requireOwner(stateDir);
  const startTime = new Date().toJSON();
  const requests = await withCopies(options, async (copies) => {
    const made: Request[] = [];
    for (const open of copies) {
      const isTaken = await open.copy.reload(open.tables!.map(({ oid }) => oid));
      for (const { oid, schema, name } of open.tables!) {
        made.push({
          database: open.name,
          oid,
          label: fullNameOf(open, `${schema}.${name}`),
          isTaken,
        });
      }
    }
    return made;
  });
  const names = requests.map(({ label }) => label).join(", ");
  if (!await isInUse(stateDir)) {
    return log.info("reload", `The stream is not running. Its next run will load ${names} again`);
  }
  log.info("reload", `Asked the stream to load ${names} again`);
  if (waits) await awaitLoads(stateDir, requests, startTime, log);
}

/** A request is a private file. The stream would stop at one of root's, which it could not read. */
function requireOwner(folder: string): void {
  const { uid } = Deno.statSync(`${folder}/cursor`);
  if (uid === Deno.uid()) return;
  throw usageError(
    `Expected to run as the stream's user, who has id ${uid}, found user ${Deno.uid()}`,
    `Put sudo -u '#${uid}' before the command`,
  );
}

async function awaitLoads(
  folder: string,
  requests: readonly Request[],
  startTime: string,
  log: Log,
): Promise<void> {
  const next = statusReader(folder);
  while (!requests.every(({ isTaken }) => isTaken())) await next();
  // A status may have been put together before the requests were taken, and written afterwards.
  await next();
  await next();
  const reminder = new Reminder();
  const left = new Set(requests);
  const said = new Map<Request, string>();
  while (left.size > 0) {
    const tables = await next();
    const isDue = reminder.take();
    let [done, total] = [0, 0];
    for (const request of left) {
      const { database, oid, label } = request;
      const table = tables.find((each) => each.oid === oid && each.database === database);
      if (!table) throw noLongerCopied(label);
      const { phase, loaded_rows = 0, estimated_rows = 0, waits_for, last_error, failing } = table;
      if (failing && last_error && last_error.time > startTime) {
        throw loadFailed(label, last_error.message);
      }
      done += loaded_rows;
      total += Math.max(loaded_rows, estimated_rows);
      if (phase === "streaming") {
        left.delete(request);
        log.info("reloaded", `Table ${label} is loaded, and streams again`);
      } else if (isDue || said.get(request) !== phase) {
        const detail = waits_for
          ? `it waits for ${waits_for}`
          : `${plural(loaded_rows, "row")} of about ${formatCount(estimated_rows)} so far`;
        log.info("reloading", `Table ${label} is ${phase}: ${detail}`);
      }
      said.set(request, phase);
    }
    if (left.size > 0) log.progress?.(done, total);
  }
}

/** Makes a function that waits for the stream to publish its status again, and gives the tables. */
function statusReader(folder: string): () => Promise<TableStatus[]> {
  const path = `${folder}/status`;
  const stampOf = (): Promise<number | undefined> =>
    Deno.stat(path).then(({ mtime }) => mtime?.getTime(), () => undefined);
  let last: number | undefined;
  return async () => {
    last ??= await stampOf();
    for (;; await pause(POLL_MILLISECONDS)) {
      if (!await isInUse(folder)) throw streamStopped();
      const stamp = await stampOf();
      if (stamp === last) continue;
      last = stamp;
      // A stream that is connecting lists no tables.
      const status = await Deno.readFile(path).then((bytes) => parseJson(bytes, STATUS))
        .catch(() => undefined);
      if (status) return status.tables;
    }
  };
}

function streamStopped(): WalsieveError {
  return new WalsieveError(
    "RELOAD_INCOMPLETE",
    "The stream has stopped before the tables were loaded",
    "Start it again. It goes on with the load",
  );
}

function loadFailed(label: string, message: string): WalsieveError {
  return new WalsieveError(
    "RELOAD_INCOMPLETE",
    `The load of table ${label} has failed: ${message}`,
    "Put that right. The stream tries again by itself, and its log has the remedy",
  );
}

function noLongerCopied(label: string): WalsieveError {
  return new WalsieveError(
    "RELOAD_INCOMPLETE",
    `The stream no longer copies table ${label}`,
    "Check that the source still has it, and that the stream's options choose it",
  );
}

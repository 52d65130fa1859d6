// The child process of an `Engine`: chdb behind as much of ClickHouse's HTTP interface as walsieve
// uses. Its arguments are chdb's folder and one for data. It ends when its standard input does.

import { rmSync } from "node:fs";
import { createRequire } from "node:module";
import type { Injection } from "./engine.ts";

interface Session {
  queryAsync(sql: string, options: { format: string }): Promise<{ bytes(): Uint8Array }>;
}

const [chdbFolder, folder] = Deno.args;
const chdb = createRequire(import.meta.url)(chdbFolder);
const NOT_SETTINGS = ["query", "query_id", "default_format", "wait_end_of_query"];
const TAG = "0123456789abcdef";
const MAX_STATEMENTS = 10_000;

/** Sessions that are not in use, by their settings. */
const idle = new Map<string, Session[]>();
const runningIds = new Set<string>();
const statements: string[] = [];
let injections: Injection[] = [];
let injected = 0;
let inputCount = 0;

async function execute(sql: string, url: URL, input?: string): Promise<Uint8Array> {
  const settings = [...url.searchParams].filter(([name]) => !NOT_SETTINGS.includes(name))
    .map(([name, value]) => `${name} = '${value}'`).join(", ");
  const format = url.searchParams.get("default_format") ?? "TabSeparated";
  if (!idle.has(settings)) idle.set(settings, []);
  let session = idle.get(settings)!.pop();
  if (!session) {
    session = new chdb.Session(`${folder}/data`) as Session;
    // The sink's statements must work for a user whose profile adds FINAL to every SELECT.
    if (url.searchParams.has("alter_sync")) await session.queryAsync("SET final = 1", { format });
    if (settings) await session.queryAsync(`SET ${settings}`, { format });
  }
  // chdb has no Keeper. It parses what is meant for a cluster, and then runs the plain form.
  if (/ ON CLUSTER |^SYSTEM SYNC REPLICA /.test(sql)) {
    await session.queryAsync(`EXPLAIN AST ${sql}`, { format });
    sql = sql.replace(/ ON CLUSTER `\w+`/, "").replace("ENGINE = Replicated", "ENGINE = ")
      .replace(/^SYSTEM SYNC REPLICA /, "DESCRIBE ");
  }
  try {
    const text = input
      ? sql.replace(/FORMAT \w+$/, (tail) => `FROM INFILE '${input}' ${tail}`)
      : sql;
    return (await session.queryAsync(text, { format })).bytes();
  } finally {
    idle.get(settings)!.push(session);
  }
}

function failure(message: string): Response {
  const code = /Code: (\d+)/.exec(message)?.[1] ?? "1000";
  return new Response(`${message}\n`, {
    status: 500,
    headers: { "x-clickhouse-exception-code": code },
  });
}

function injectionFor(sql: string): Injection | undefined {
  for (const injection of injections) {
    if (injection.times === 0 || !new RegExp(injection.match ?? "").test(sql)) continue;
    if (injection.skip) {
      injection.skip--;
      continue;
    }
    injection.times = (injection.times ?? 1) - 1;
    return injection;
  }
  return undefined;
}

function faultyAnswer({ kind, code = 0 }: Injection, signal: AbortSignal): Promise<Response> {
  injected++;
  const message = `Code: ${code}. DB::Exception: Injected fault. (version 0.0.0.0)`;
  if (kind === "error") return Promise.resolve(failure(message));
  if (kind === "unavailable") return Promise.resolve(new Response("No server", { status: 503 }));
  if (kind === "late error") {
    const body = `\r\n__exception__\r\n${TAG}\r\n${message}\n${message.length + 1} ${TAG}` +
      "\r\n__exception__\r\n";
    return Promise.resolve(new Response(body, { headers: { "x-clickhouse-exception-tag": TAG } }));
  }
  return new Promise((resolve) =>
    signal.addEventListener("abort", () => resolve(new Response(null, { status: 504 })))
  );
}

/** An insert is in the URL, or on the line before its rows. chdb takes those only from a file. */
async function receive(
  request: Request,
  url: URL,
  path: string,
): Promise<[sql: string, input?: string]> {
  const query = url.searchParams.get("query");
  if (query !== null) {
    using file = Deno.createSync(path);
    for await (const bytes of request.body ?? []) {
      for (let at = 0; at < bytes.length;) at += file.writeSync(bytes.subarray(at));
    }
    return [query, path];
  }
  const body = new Uint8Array(await request.arrayBuffer());
  const end = body.indexOf(0x0a);
  const line = new TextDecoder().decode(body.subarray(0, Math.max(0, end)));
  if (!/^INSERT .* FORMAT RowBinary$/s.test(line)) return [new TextDecoder().decode(body)];
  Deno.writeFileSync(path, body.subarray(end + 1));
  return [line, path];
}

async function answer(request: Request): Promise<Response> {
  const url = new URL(request.url);
  if (url.pathname === "/faults") {
    if (request.method === "PUT") [injections, injected] = [await request.json(), 0];
    return Response.json({ injected, statements });
  }
  const path = `${folder}/input-${inputCount++}`;
  try {
    return await respond(request, url, ...await receive(request, url, path));
  } finally {
    rmSync(path, { force: true });
  }
}

async function respond(request: Request, url: URL, sql: string, input?: string): Promise<Response> {
  const id = url.searchParams.get("query_id");
  const isTests = request.headers.has("x-no-faults");
  const injection = isTests ? undefined : injectionFor(sql);
  if (injection && !injection.isApplied) return faultyAnswer(injection, request.signal);
  if (id !== null && runningIds.has(id)) {
    return failure(`Code: 216. DB::Exception: Query with id = ${id} is already running.`);
  }
  if (!isTests && statements.push(sql) > MAX_STATEMENTS) statements.shift();
  if (id !== null) runningIds.add(id);
  let response: Response;
  try {
    const result = await execute(sql, url, input);
    const headers = { "x-clickhouse-exception-tag": TAG };
    response = new Response(result as Uint8Array<ArrayBuffer>, { headers });
  } catch (error) {
    response = failure((error as Error).message);
  }
  if (id !== null) runningIds.delete(id);
  return injection ? faultyAnswer(injection, request.signal) : response;
}

await execute("SELECT 1", new URL("http://127.0.0.1"));
Deno.serve({
  hostname: "127.0.0.1",
  port: Number(Deno.args[2]),
  onListen: ({ port }) => console.log(String(port)),
}, answer);
for await (const _ of Deno.stdin.readable);
Deno.kill(Deno.pid, "SIGKILL");

import assert from "node:assert/strict";
import type { WalsieveError } from "../../src/base/errors.ts";
import { parseAddress } from "../../src/destinations/clickhouse/address.ts";
import { quoteName, quoteText } from "../../src/destinations/clickhouse/quote.ts";
import { LOGIN_CODES, TRANSIENT_CODES } from "../../src/destinations/clickhouse/faults.ts";
import { until } from "../run/support.ts";
import { clientOf, Engine } from "./support.ts";

Deno.test("a URL gives the server, user and database, and no error repeats it", () => {
  assert.deepEqual(parseAddress("https://a%40b@[::1]:8443/my%20db"), {
    origin: "https://[::1]:8443",
    user: "a@b",
    database: "my db",
  });
  assert.equal(parseAddress("http://localhost:8123/d").user, "default");
  for (
    const url of [
      "http://u:hunter2@localhost/d",
      "http://localhost/d?password=hunter2",
      "tcp://hunter2@localhost/d",
      "http://hunter2@localhost",
      "http://localhost/hunter2/d",
      "hunter2",
    ]
  ) {
    assert.throws(
      () => parseAddress(url),
      (error: WalsieveError) => error.code === "USAGE" && !error.message.includes("hunter2"),
    );
  }
});

Deno.test("the client, on the real engine", async (t) => {
  await using engine = await Engine.create();
  const { client, warnings } = clientOf(engine.url("d`b"));
  const name = "a`b\\'; DROP é\n$& {x:Int8}";
  const table = client.table(name);
  const count = async () => Number(await engine.sql(`SELECT count() FROM ${table}`));
  const row = Uint8Array.of(3, 0, 0xff, 0x27);

  await t.step("reads see all that was written, on whichever replica", async () => {
    assert.deepEqual(await client.rows("SELECT getSetting('select_sequential_consistency')"), [[
      "1",
    ]]);
  });

  await t.step("the oldest version is the one that brought the newest setting in use", async () => {
    const oldest = await engine.sql(`SELECT version FROM system.settings_changes
      WHERE arrayExists(change -> change.name = 'lightweight_deletes_sync', changes)`);
    const [year, release] = oldest.split(".").map(Number);
    const requireOf = (version: string) =>
      client.requireVersion.call({ rows: () => [[version]] } as never);
    await client.requireVersion();
    await requireOf(`${year}.${release}.1.1`);
    await requireOf(`${year}.12.1.1`);
    await assert.rejects(requireOf(`${year}.${release - 1}.9.9`), /24\.4 or later, found 24\.3/);
  });

  await t.step("names and bytes stay as they are", async () => {
    await client.command(`CREATE DATABASE ${quoteName("d`b")}`);
    await client.command(`CREATE TABLE ${table} (${quoteName(name)} String) ORDER BY tuple()`);
    await client.insert(`${table} (${quoteName(name)})`, row);
    assert.deepEqual(await client.query(`SELECT * FROM ${table}`), row);
    assert.deepEqual(await client.query(`SELECT ${quoteText(row.subarray(1))}`), row);
    assert.deepEqual(
      await client.rows(`SELECT table, name FROM system.columns WHERE table = ${quoteText(name)}`),
      [[name, name]],
    );
  });

  await t.step("the error codes are the engine's", async () => {
    for (const [name, code] of Object.entries({ ...TRANSIENT_CODES, ...LOGIN_CODES })) {
      assert.equal(await engine.sql(`SELECT errorCodeToName(${code})`), name);
    }
  });

  await t.step("faults that pass are retried, each with a warning", async () => {
    await engine.inject(
      { kind: "unavailable" },
      { kind: "error", code: 252 },
      { kind: "late error", code: 241 },
    );
    await client.insert(table, row);
    assert.equal(await count(), 2);
    assert.deepEqual(warnings.map(({ message }) => /status 503|Code: \d+/.exec(message)?.[0]), [
      "status 503",
      "Code: 252",
      "Code: 241",
    ]);
    await engine.inject({ kind: "silence" });
    assert.deepEqual(await client.rows("SELECT 7", { timeoutMilliseconds: 500 }), [["7"]]);
    assert.match(warnings[3].message, /no answer in time/);
  });

  await t.step("others stop it with the engine's message, even after status 200", async () => {
    await assert.rejects(client.query("SELECT nothing"), {
      code: "CLICKHOUSE_REFUSED",
      message: /Code: 47.*nothing/,
    });
    for (const call of [() => client.insert(table, row), () => client.query("SELECT 1")]) {
      await engine.inject({ kind: "late error", code: 60 });
      await assert.rejects(call, { code: "CLICKHOUSE_REFUSED", message: /Code: 60.*Injected/ });
    }
    const lookalike = "Code: 60. DB::Exception: x (version 1)\n";
    assert.equal((await client.query(`SELECT ${quoteText(lookalike)}`)).length, 40);
  });

  await t.step("an outage is waited out, unless the signal ends the wait", async () => {
    await engine.kill();
    const stop = new AbortController();
    const other = clientOf(engine.url("d"), { signal: stop.signal });
    const stopped = assert.rejects(other.client.query("SELECT 1"), {
      code: "CLICKHOUSE_UNAVAILABLE",
    });
    const inserted = client.insert(table, row);
    await until("a retry", () => other.warnings.length > 1);
    assert.match(other.warnings[0].message, /refused/i);
    stop.abort();
    await stopped;
    await engine.start();
    await inserted;
    assert.equal(await count(), 3);
  });
});

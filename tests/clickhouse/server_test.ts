import assert from "node:assert/strict";
import { Secret } from "../../src/base/secret.ts";
import { startDebianServer } from "../../tools/clickhouse/debian.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { run } from "../../tools/process.ts";
import { until } from "../../tools/poll.ts";
import { freePort } from "../../tools/free_port.ts";
import { AUTHORITY, makeCertificate } from "../pg/support.ts";
import { walsieve } from "../support/cli.ts";
import { newestMajor } from "../support/majors.ts";
import { clientOf } from "./support.ts";

const PASSWORD = "s3cret: é";

Deno.test("transport and logins, on Debian's clickhouse-server", async (t) => {
  await using cluster = await Cluster.create(newestMajor);
  const { folder } = cluster;
  const own = `${folder}/clickhouse`;
  Deno.mkdirSync(own);
  await makeCertificate(own, "ca", { extensions: AUTHORITY });
  await makeCertificate(own, "server", {
    issuer: "ca",
    rsa: true,
    extensions: ["subjectAltName=IP:127.0.0.1"],
  });
  const [httpPort, httpsPort] = [freePort(), freePort()];
  await using _server = await startDebianServer({
    folder: own,
    httpPort,
    httpsPort,
    password: PASSWORD,
  });
  const [http, https] = [
    `http://writer@127.0.0.1:${httpPort}/d`,
    `https://writer@127.0.0.1:${httpsPort}/d`,
  ];
  const { client } = clientOf(http, { password: new Secret(PASSWORD) });

  await t.step("binary rows go in and come out", async () => {
    const rows = Uint8Array.from({ length: 4_000_000 }, (_, index) => index * 7 >> 3);
    await client.command("CREATE DATABASE d");
    await client.command(`CREATE TABLE ${client.table("t")} (a UInt32) ENGINE = TinyLog`);
    await client.insert(client.table("t"), rows, { queryId: "walsieve d" });
    assert.deepEqual(await client.query(`SELECT * FROM ${client.table("t")}`), rows);
    // No URL holds this statement, as with a list of very many columns.
    const newlines = Uint8Array.of(0x0a, 0x0a, 0x20, 0x3b);
    await client.command("CREATE TABLE d.wide (a UInt32) ENGINE = TinyLog");
    await client.insert(`d.wide (${" ".repeat(70_000)}a)`, newlines);
    assert.deepEqual(await client.query("SELECT * FROM d.wide"), newlines);
  });

  await t.step("an error is found, whether the status tells of it or not", async () => {
    const sql = "SELECT number + throwIf(number = 1000000) FROM system.numbers";
    for (const wait_end_of_query of [0, 1]) {
      await assert.rejects(client.query(sql, { settings: { wait_end_of_query } }), {
        code: "CLICKHOUSE_REFUSED",
        message: /Code: 395/,
      });
    }
  });

  await t.step("a request waits for an earlier one with its id", async () => {
    const queryId = "same";
    const slow = client.command("INSERT INTO d.t SELECT 7 + sleep(1) FROM system.one", { queryId });
    const running = "SELECT 1 FROM system.processes WHERE query_id = 'same'";
    await until("the first request", async () => (await client.rows(running)).length > 0);
    assert.deepEqual(await client.rows("SELECT count() FROM d.t", { queryId }), [["1000001"]]);
    await slow;
  });

  await t.step(
    "the command logs in, checks the certificate, and keeps the password to itself",
    async () => {
      const state = `${folder}/state`;
      let logs = "";
      const attempt = async (url: string, env: Record<string, string>, ...more: string[]) => {
        const args = [
          "--source",
          cluster.conninfo(),
          "--state",
          state,
          "--clickhouse",
          url,
          ...more,
        ];
        const { code, stderr } = await walsieve(["stream", "--endpos", "now", ...args], { env });
        assert.equal(code, 1, stderr);
        logs += stderr;
        return stderr;
      };
      // Only a user who has logged in is told the version.
      const loggedIn = /Expected ClickHouse 24\.4 or later, found 18\./;
      const env = { CLICKHOUSE_PASSWORD: PASSWORD };
      assert.match(
        await attempt(http, { CLICKHOUSE_PASSWORD: "s3cret, wrong" }),
        /CLICKHOUSE_AUTHENTICATION/,
      );
      assert.match(await attempt(http, env), loggedIn);
      assert.match(await attempt(https, env), /CLICKHOUSE_REFUSED: .*certificate/);
      Deno.writeTextFileSync(`${own}/password`, `${PASSWORD}\n`);
      const fromFile = ["--clickhouse-password-file", `${own}/password`];
      assert.match(await attempt(https, { DENO_CERT: `${own}/ca.crt` }, ...fromFile), loggedIn);
      assert.doesNotMatch(logs, /s3cret/);
      assert.equal((await run("grep", ["-r", "s3cret", state], { check: false })).code, 1);
    },
  );
});

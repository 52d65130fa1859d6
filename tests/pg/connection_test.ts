import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { ServerError } from "../../src/pg/connection.ts";
import { quoteIdentifier, quoteLiteral } from "../../src/pg/quote.ts";
import { newestMajor } from "../support/majors.ts";
import { fakeServer, int, LOGGED_IN, message, READY } from "./fake_server.ts";
import { createTlsCluster, open, refuses, SECRET, setHba, transports } from "./support.ts";

Deno.test("a connection to a real server", async (t) => {
  await using cluster = await createTlsCluster(newestMajor, { settings: { max_wal_senders: 1 } });
  const routes = Object.entries(transports(cluster));

  await t.step("gives values as PostgreSQL's text, and keeps parameters as text", async () => {
    await using connection = await open(cluster.conninfo("template1"), { database: "postgres" });
    assert.deepEqual(
      [connection.user, connection.database, connection.major],
      ["postgres", "postgres", newestMajor],
    );
    const odd = "\ufeff'; \\ \"😀";
    assert.deepEqual(
      await connection.query(
        "SELECT $1::text, $2::int8, $3::int, $4::bool, '', 1.10, '{1}'::int[], current_database()",
        [odd, 2n ** 63n - 1n, null, false],
      ),
      [[odd, "9223372036854775807", null, "f", "", "1.10", "{1}", "postgres"]],
    );
    const name = quoteIdentifier(odd);
    const quoted = `SELECT ${name} FROM (SELECT ${quoteLiteral(odd)} AS ${name}) t`;
    assert.deepEqual(await connection.query(quoted), [[odd]]);
    assert.throws(() => quoteLiteral("a\0"), /zero byte/);
  });

  await t.step("runs calls in order, and outlives errors", async () => {
    const warnings: string[] = [];
    await using connection = await open(cluster.conninfo(), {
      onWarning: ({ message }) => warnings.push(message),
    });
    const [many, simple, extended, none] = await Promise.all([
      connection.query("SELECT generate_series(1, 200000)"),
      refuses(connection.query("SELECT 1 / (3 - generate_series(1, 5))"), "SOURCE_REFUSED", /zero/),
      refuses(connection.query("SELECT $1::int", ["x"]), "SOURCE_REFUSED", /integer/),
      connection.query("DO $$ BEGIN RAISE WARNING 'mind'; END $$"),
    ]);
    assert.ok(many.length === 200000 && many.every(([value], index) => value === `${index + 1}`));
    assert.ok(simple instanceof ServerError);
    assert.deepEqual([simple.sqlState, extended.sqlState, none], ["22012", "22P02", []]);
    assert.deepEqual(warnings, ["The server warns: mind"]);
  });

  const file = Buffer.alloc(9 << 20);
  for (let at = 0; at < file.length; at += 4) {
    file.writeUInt32LE(Math.imul(at, 0x9e3779b1) >>> 0, at);
  }
  Deno.writeFileSync(`${cluster.data}/sample`, file);
  for (const [route, conninfo] of routes) {
    await t.step(`reads bytes that stay valid, by ${route}`, async () => {
      await using connection = await open(conninfo);
      const read = "SELECT pg_read_binary_file($1, 7, $2, true)";
      // A row has 11 bytes round its value, so these straddle the size of the read buffer.
      const sizes = [0, 100, (1 << 20) - 11, (1 << 20) - 10, 8 << 20, 5];
      const results = await Promise.all(
        sizes.map((n) => connection.queryBytes(read, ["sample", n])),
      );
      sizes.forEach((size, index) => assert.ok(file.subarray(7, 7 + size).equals(results[index]!)));
      assert.equal(await connection.queryBytes(read, ["absent", 1]), null);
    });

    await t.step(`rejects pending and later calls once it drops, by ${route}`, async () => {
      for (const isBusy of [false, true]) {
        await using connection = await open(conninfo);
        const [[pid]] = await connection.query("SELECT pg_backend_pid()");
        const fails = () =>
          refuses(connection.query("SELECT pg_sleep(60)"), "SOURCE_CONNECTION", /57P01/);
        const pending = isBusy ? [fails(), fails()] : [];
        await cluster.sql(`SELECT pg_terminate_backend(${pid}, 10000)`);
        await Promise.all([...pending, fails(), fails()]);
      }
      const connection = await open(conninfo);
      const pending = refuses(
        connection.query("SELECT pg_sleep(60)"),
        "SOURCE_CONNECTION",
        /closed/,
      );
      await cluster.waitFor(
        "SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'PgSleep'",
      );
      await Promise.all([connection.close(), connection.close(), pending]);
      await refuses(connection.query("SELECT 1"), "SOURCE_CONNECTION", /closed/);
    });
  }

  await t.step("is not broken by a role's settings", async () => {
    const settings = [
      ...["statement_timeout = 1", "idle_session_timeout = 1", "search_path = public, pg_catalog"],
      ...["idle_in_transaction_session_timeout = 1", "bytea_output = escape", "exit_on_error = on"],
      ...["client_encoding = LATIN1", "DateStyle = German"],
      ...newestMajor < 19 ? ["standard_conforming_strings = off"] : [],
      ...newestMajor >= 17 ? ["transaction_timeout = 1"] : [],
    ];
    await cluster.sql(`CREATE ROLE awkward LOGIN; CREATE VIEW pg_class AS SELECT 1;
      ${settings.map((setting) => `ALTER ROLE awkward SET ${setting};`).join("")}`);
    // The delay lets that timeout strike during the login.
    await using connection = await open(
      `${cluster.conninfo()} user=awkward client_encoding=SJIS options='-c post_auth_delay=1'`,
    );
    await refuses(connection.query("SELECT 1 / 0"), "SOURCE_REFUSED", /zero/);
    await connection.query("BEGIN; SELECT pg_sleep(0.2)");
    await cluster.sql("SELECT pg_sleep(0.02)");
    assert.deepEqual(
      await connection.query(
        "SELECT chr(233), 'a'::bytea, '\\n', date '2001-02-03', 'pg_class'::regclass::oid",
      ),
      [["é", "\\x61", "\\n", "2001-02-03", "1259"]],
    );
  });

  await t.step("passes over a host that times out, but not one that refuses the user", async () => {
    await using silent = fakeServer([]);
    const hosts = `host=127.0.0.1,127.0.0.1 user=postgres connect_timeout=1`;
    await using connection = await open(`${hosts} port=${silent.port},${cluster.port}`);
    assert.equal(connection.description, `postgres@127.0.0.1:${cluster.port}, database postgres`);
    const ghost = open(`${hosts} port=${cluster.port},${silent.port} user=ghost`);
    const error = await refuses(ghost, "SOURCE_AUTHENTICATION", /LOGIN attribute/);
    assert.doesNotMatch(error.message, /timed out/);
  });

  await t.step("says what to do about each refusal", async () => {
    await cluster.sql(`CREATE ROLE alice LOGIN PASSWORD '${SECRET}'`);
    await setHba(cluster, [
      "local replication all trust",
      "hostssl all alice 127.0.0.1/32 scram-sha-256",
    ]);
    const alice = `host=127.0.0.1 port=${cluster.port} user=alice dbname=postgres`;
    const physical = { replication: "physical" } as const;
    const wrong = await refuses(
      open(`${alice} password=${SECRET}x`),
      "SOURCE_AUTHENTICATION",
      /PGPASSWORD/,
    );
    assert.equal(wrong.sqlState, "28P01");
    await refuses(open(alice), "SOURCE_AUTHENTICATION", /asks for a password.*\.pgpass/);
    await refuses(open(alice, physical), "SOURCE_AUTHENTICATION", /database is "replication"/);
    await refuses(
      open(`${cluster.conninfo()} user=alice`, physical),
      "SOURCE_REFUSED",
      /ALTER ROLE/,
    );
    await refuses(open(cluster.conninfo("absent")), "SOURCE_REFUSED", /Set dbname/);
    await cluster.waitFor(
      "SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'walsender'",
    );
    await using _ = await open(cluster.conninfo(), physical);
    await refuses(open(cluster.conninfo(), physical), "SOURCE_REFUSED", /raise max_wal_senders/);
  });

  await t.step("notices a crash, and a server that is down", async () => {
    await using connection = await open(cluster.conninfo());
    await cluster.stop("immediate");
    await refuses(connection.query("SELECT 1"), "SOURCE_CONNECTION", /was lost/);
    for (const [, conninfo] of routes) {
      await refuses(
        open(conninfo),
        "SOURCE_CONNECTION",
        /Cannot connect to postgres@.*is running/s,
      );
    }
  });
});

Deno.test("a peer that is not a sound server is refused, and never sent the password", async () => {
  const request = (code: number, text = "") => message("R", int(code, 4), text);
  const scram = request(10, "SCRAM-SHA-256\0\0");
  for (
    const [replies, extra, code, pattern] of [
      [[Buffer.from("HTTP/1.1 400 Bad Request\r\n")], "", "SOURCE_PROTOCOL", /lead to PostgreSQL/],
      [[Buffer.from("HTTP")], "sslmode=prefer", "SOURCE_PROTOCOL", /S or N/],
      [[READY], "", "SOURCE_PROTOCOL", /request for authentication/],
      [[request(0).subarray(0, 7)], "", "SOURCE_CONNECTION", /was lost/],
      [[request(7)], "", "SOURCE_AUTHENTICATION", /method gss/],
      [[request(3)], "require_auth=scram-sha-256", "SOURCE_AUTHENTICATION", /method is password/],
      [[scram, LOGGED_IN], "", "SOURCE_AUTHENTICATION", /step 11, found 0/],
      [[scram, request(3)], "", "SOURCE_AUTHENTICATION", /step 11, found 3/],
      [
        [scram, Buffer.concat([request(11, "r=a,s=AAAA,i=1"), request(12, "v=AAAA"), LOGGED_IN])],
        "",
        "SOURCE_AUTHENTICATION",
        /SASL/,
      ],
    ] as [Uint8Array[], string, string, RegExp][]
  ) {
    await using server = fakeServer(replies, "hang up");
    await refuses(open(`${server.conninfo} password=${SECRET} ${extra}`), code, pattern);
    assert.ok(!Buffer.concat(server.received).includes(SECRET));
  }
});

Deno.test("connect_timeout covers a TLS handshake that stalls", async () => {
  await using server = fakeServer([Buffer.from("S")]);
  const conninfo = `${server.conninfo} sslmode=prefer connect_timeout=1`;
  await refuses(open(conninfo), "SOURCE_CONNECTION", /timed out after 1 s/);
});

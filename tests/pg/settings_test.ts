import assert from "node:assert/strict";
import * as fc from "npm:fast-check@5.0.1";
import { describeTarget, resolveSettings } from "../../src/pg/settings.ts";
import { freePort } from "../../tools/free_port.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { newestMajor } from "../support/majors.ts";
import { SEED } from "../support/random.ts";
import {
  agreesWithPsql,
  NO_ENV,
  open,
  refuses,
  scratchFolder,
  SECRET,
  setHba,
  writePrivate,
} from "./support.ts";

const resolve = (conninfo: string, env = {}) =>
  resolveSettings(conninfo, { env: { ...NO_ENV, ...env } });

const WHO = `SELECT current_user, current_database(), inet_server_addr() IS NULL,
  replace(current_setting('application_name'), 'psql', 'walsieve'), current_setting('work_mem'),
  current_setting('TimeZone')`;
const ODD_PASSWORD = `${SECRET} :@/'\\%é`;

Deno.test("settings mean what they mean to psql", async (t) => {
  const port = freePort();
  await using cluster = await Cluster.create(newestMajor, {
    settings: { listen_addresses: "127.0.0.1", port },
    // A second socket, in the abstract namespace, takes the private folder's name.
    beforeStart: ({ data, folder }) =>
      Deno.writeTextFile(
        `${data}/postgresql.auto.conf`,
        `unix_socket_directories = '${folder},@${folder}'`,
      ),
  });
  await cluster.sql(`
    CREATE ROLE alice LOGIN REPLICATION PASSWORD '${SECRET}';
    CREATE ROLE "o:d d" LOGIN PASSWORD $$${ODD_PASSWORD}$$;
    CREATE ROLE clear LOGIN PASSWORD '${SECRET}';
    SET password_encryption = md5; SET client_min_messages = error;
    CREATE ROLE old LOGIN PASSWORD '${SECRET}';
    CREATE DATABASE alice; CREATE DATABASE "a b/é"`);
  await setHba(cluster, [
    "local all,replication all scram-sha-256",
    "host all postgres 127.0.0.1/32 trust",
    "host all old 127.0.0.1/32 md5",
    "host all clear 127.0.0.1/32 password",
    "host all all 127.0.0.1/32 scram-sha-256",
  ]);
  using home = scratchFolder();
  const { folder } = cluster;
  // Every case names its host and port, or gets these, so that none can reach a default socket.
  const base = { HOME: home.path, PGHOST: folder, PGPORT: `${port}`, PGSYSCONFDIR: home.path };
  const check = async (expected: RegExp, conninfo: string, env = {}) =>
    assert.match(
      await agreesWithPsql(cluster, WHO, conninfo, { ...base, ...env }),
      expected,
      conninfo,
    );
  const refused = /^refused$/;

  await t.step("URLs", async () => {
    const odd = `o%3Ad%20d:${encodeURIComponent(ODD_PASSWORD)}`;
    await check(/^alice\|alice\|f/, `postgresql://alice:${SECRET}@127.0.0.1:${port}`);
    await check(/^o:d d\|a b\/é\|f/, `postgres://${odd}@localhost:${port}/a%20b%2F%C3%A9`);
    await check(/^postgres\|alice\|t/, `postgresql://postgres@/alice?host=${folder}&port=${port}&`);
    await check(/\|t\|/, `postgresql://postgres@${encodeURIComponent(folder)}:${port}/`);
    await check(/\|f\|/, `postgresql://postgres@[::ffff:127.0.0.1]:${port}`);
    await check(/^postgres\|alice/, "postgresql://nobody@/nothing?user=postgres&dbname=alice");
    await check(
      /\|a\+b\|7MB/,
      "postgres://postgres@?application_name=a+b&options=-c%20work_mem%3D7MB",
    );
    await check(/\|f\|/, `postgres://postgres@%2Fnonexistent:1,127.0.0.1:${port}`);
    for (const query of ["ssl=true", "nope=1", "sslmode", "options=a=b", "user=%zz", "user=a%00"]) {
      await check(refused, `postgres://postgres@127.0.0.1?${query}`);
    }
    await check(refused, "postgres://postgres@[::1");
  });

  await t.step("pairs, bare names and variables", async () => {
    const quoted = ODD_PASSWORD.replace(/['\\]/g, "\\$&");
    await check(/^o:d d\|a b/, `user = 'o:d d'password='${quoted}'\n\tdbname=a\\ b/é `);
    await check(/^postgres\|postgres/, "user=alice user=postgres dbname=''", {
      PGDATABASE: "alice",
    });
    await check(/^postgres\|a b/, "a b/é", { PGUSER: "postgres" });
    await check(/^alice\|postgres\|t\|mine\|5MB\|Asia\/Tokyo/, "", {
      PGUSER: "alice",
      PGPASSWORD: SECRET,
      PGDATABASE: "postgres",
      PGAPPNAME: "mine",
      PGOPTIONS: "-c work_mem=5MB",
      PGTZ: "Asia/Tokyo",
    });
    await check(/\|f\|/, "user=postgres host=unresolved.invalid hostaddr=127.0.0.1");
    await check(/\|t\|/, "user=postgres sslmode=verify-full");
    await check(/\|t\|/, `user=postgres host=@${folder}`);
    await check(/\|t\|/, `user=postgres host=/nonexistent,${folder} connect_timeout=' 5 '`);
    await check(refused, "user=postgres host=127.0.0.1", { PGREQUIRESSL: "1" });
    for (
      const bad of [
        ...["nope=1", "word", "dbname='open", "port=0", "port=x", "port=1,2", "sslmode=on"],
        ...["sslmode=''", "connect_timeout=1s", "hostaddr=localhost", "channel_binding=yes"],
        ...[
          "host=a,b hostaddr=127.0.0.1",
          "target_session_attrs=standby",
          "requiressl=1 host=127.0.0.1",
        ],
      ]
    ) await check(refused, `user=postgres ${bad}`);
  });

  await t.step("password files", async () => {
    const alice = /^alice/;
    for (
      const [expected, text, conninfo = "user=alice", mode = 0o600] of [
        [alice, `*:*:*:*:${SECRET}`],
        [alice, `# note\r\n\r\nother:*:*:*:no\r\n${folder}:${port}:alice:alice:${SECRET}\r\n`],
        [alice, `*:*:*:alice:${SECRET}:ignored\n*:*:*:*:no\n`],
        [alice, `127.0.0.1:*:*:*:${SECRET}\n`, "user=alice host='' hostaddr=127.0.0.1"],
        [alice, `name:*:*:*:${SECRET}\n`, "user=alice host=name hostaddr=127.0.0.1"],
        [alice, `*:*:*:*:no\n`, `user=alice password=${SECRET}`],
        [
          /^o:d/,
          `*:*:*:o\\:d d:${ODD_PASSWORD.replace(/[:\\]/g, "\\$&")}`,
          "user='o:d d' dbname=alice",
        ],
        [refused, `*:*:*:*:no\n*:*:*:*:${SECRET}\n`],
        [refused, `localhost:*:*:*:${SECRET}\n`],
        [refused, `\\*:*:*:*:${SECRET}\n`],
        [refused, `*:*:*:*:${SECRET} \n`],
        [refused, `*:*:*:*:${SECRET}\n`, "user=alice", 0o640],
      ] as [RegExp, string, string?, number?][]
    ) {
      writePrivate(`${home.path}/.pgpass`, text, mode);
      await check(expected, conninfo);
    }
    const file = writePrivate(`${home.path}/other`, `*:*:*:*:${SECRET}`);
    await check(alice, "user=alice", { PGPASSFILE: file });
    await check(alice, `user=alice passfile=${file}`, { PGPASSFILE: "/nonexistent" });

    for (const database of ["replication", "alice"]) {
      writePrivate(`${home.path}/.pgpass`, `*:*:postgres:*:no\n*:*:${database}:*:${SECRET}\n`);
      await using connection = await open("user=alice", { env: base, replication: "physical" });
      assert.equal((await connection.query("IDENTIFY_SYSTEM")).length, 1);
    }
    Deno.removeSync(`${home.path}/.pgpass`);
  });

  await t.step("service files", async () => {
    writePrivate(
      `${home.path}/.pg_service.conf`,
      `# note\r\n[a]\r\n  user=alice  \r\nuser=second\r\npassword=${SECRET}\r\n[b]\nuser=postgres\n` +
        `[spaced]\npassword = ${SECRET}\n[nested]\nservice=a\n`,
    );
    writePrivate(`${home.path}/pg_service.conf`, "[b]\ndbname=alice\n[system]\nuser=postgres\n");
    const file = writePrivate(`${home.path}/services`, "[a]\nuser=postgres\ndbname=alice");
    await check(/^alice\|alice/, "service=a", { PGUSER: "postgres" });
    await check(/^alice\|postgres/, "postgres:///postgres?service=a");
    await check(/^postgres\|postgres/, "", { PGSERVICE: "b" });
    await check(/^postgres\|postgres/, "service=system");
    await check(/^postgres\|alice/, "service=a", { PGSERVICEFILE: file });
    await check(refused, "service=system", { PGSERVICEFILE: "/nonexistent" });
    for (const name of ["spaced", "nested", "absent"]) {
      await check(refused, `user=postgres service=${name}`);
    }
  });

  await t.step("require_auth", async () => {
    const methods = { postgres: "none", alice: "scram-sha-256", old: "md5", clear: "password" };
    for (const [user, method] of Object.entries(methods)) {
      const conninfo = `host=127.0.0.1 dbname=alice user=${user} password=${SECRET}`;
      await check(/\|alice/, `${conninfo} require_auth=gss,${method}`);
      await check(refused, `${conninfo} require_auth=!${method}`);
      await check(refused, `${conninfo} channel_binding=require`);
    }
    for (const list of ["none,none", "none,!md5", "none,nope"]) {
      await check(refused, `user=postgres require_auth=${list}`);
    }
  });
});

Deno.test("the defaults are libpq's, and the default sockets go by localhost", async () => {
  using home = scratchFolder();
  writePrivate(`${home.path}/.pgpass`, `localhost:5432:*:*:${SECRET}\n`);
  const settings = await resolve("", { HOME: home.path });
  const name = new TextDecoder().decode(
    new Deno.Command("id", { args: ["-un"] }).outputSync().stdout,
  );
  assert.deepEqual([settings.user, settings.database], [name.trim(), name.trim()]);
  assert.deepEqual(
    settings.targets.map(({ host, port, password }) => [host, port, password?.reveal()]),
    [["/var/run/postgresql", 5432, SECRET], ["/tmp", 5432, SECRET]],
  );
  assert.deepEqual([settings.applicationName, settings.tls.mode], ["walsieve", "prefer"]);
});

Deno.test("a password file that others can read is ignored aloud", async () => {
  using home = scratchFolder();
  writePrivate(`${home.path}/.pgpass`, `*:*:*:*:${SECRET}\n`, 0o644);
  const codes: string[] = [];
  const { targets } = await resolveSettings("host=h tcp_user_timeout=5", {
    env: { HOME: home.path },
    onWarning: ({ code }) => codes.push(code),
  });
  assert.equal(targets[0].password, undefined);
  assert.deepEqual(codes, ["SOURCE_SETTING_IGNORED", "SOURCE_PASSFILE_IGNORED"]);
});

Deno.test("settings that cannot be honoured are refused by name", async () => {
  for (
    const pair of [
      ...["gssencmode=require", "requirepeer=postgres", "sslcertmode=require"],
      ...["min_protocol_version=3.2", "oauth_client_id=x", `scram_client_key=${SECRET}`],
    ]
  ) await refuses(resolve(pair), "SOURCE_SETTINGS", new RegExp(`honour ${pair.split("=")[0]}`));
  await refuses(resolve("hots=x"), "SOURCE_SETTINGS", /unknown keyword, "hots"/);
});

Deno.test("a password shows in no description, dump or error, however it is mistyped", async () => {
  const settings = await resolve(`postgres://u:${SECRET}@[::1]:7,h/d?sslpassword=${SECRET}`);
  assert.equal(describeTarget(settings), "u@[::1]:7 or h:5432, database d");
  assert.ok(!(JSON.stringify(settings) + Deno.inspect(settings, { depth: 9 })).includes(SECRET));
  for (
    const conninfo of [
      ...[`password=a ${SECRET}`, `password=a ${SECRET}=b`, `password='${SECRET}`],
      ...[`user= password=${SECRET}`, `dbname=postgres://u:${SECRET}@h`, `u:${SECRET}@h/d`],
      ...[`postgres://u:a@${SECRET}@h`, `postgres://u:1/${SECRET}@h`, `postgres://u:${SECRET}`],
      ...[`postgres://u:${SECRET}%@h`, `postgress://u:${SECRET}@h?a=b`],
      ...[`postgres://h?password=${SECRET}@a`, `postgres://h/d?password=a&${SECRET}`],
    ]
  ) await refuses(resolve(conninfo), "SOURCE_SETTINGS", /./);
});

Deno.test("any password survives quoting and percent-encoding", async () => {
  const passwords = fc.string({ unit: "grapheme", minLength: 1 }).chain((text) =>
    fc.string().map((ascii) => text + ascii)
  );
  await fc.assert(
    fc.asyncProperty(passwords, async (password) => {
      for (
        const conninfo of [
          `user=u password='${password.replace(/['\\]/g, "\\$&")}'`,
          `password=${password.replace(/['\\\s]/g, "\\$&")} user=u`,
          `postgres://u:${encodeURIComponent(password)}@h`,
        ]
      ) assert.equal((await resolve(conninfo)).targets[0].password?.reveal(), password);
    }),
    { seed: SEED },
  );
});

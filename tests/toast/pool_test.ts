import assert from "node:assert/strict";
import { type Connection, ServerError } from "../../src/pg/connection.ts";
import { mayNotRead } from "../../src/destinations/shadow/toast/sql_dialect.ts";
import { ToastCounts } from "../../src/toast/counts.ts";
import { Pool } from "../../src/destinations/shadow/toast/pool.ts";

const DENIED = new ServerError({ C: "42501", M: "permission denied" });

/** Its sessions have replayed all that is asked, and are known by their users: 1, 2 and so on. */
function fakePool(overrides = {}): Pool {
  let logins = 0;
  const session = {
    query: () => Promise.resolve([["1/0"]]),
    close: () => Promise.resolve(),
  };
  return new Pool({
    dialect: { probe: () => Promise.resolve(), fetch: () => Promise.resolve() },
    counts: new ToastCounts(),
    connect: () => Promise.resolve({ ...session, user: `${++logins}` } as unknown as Connection),
    progress: () => 0n,
    isBehind: () => false,
    onWait: () => {},
    ...overrides,
  });
}

Deno.test("A session whose role has lost its rights gives way to a new login", async () => {
  const work = ({ user }: Connection) =>
    user === "1" ? Promise.reject(DENIED) : Promise.resolve(user);
  assert.equal(await fakePool().run(0n, work), "2");
});

Deno.test("A refusal that a new login meets too is reported", async () => {
  const users: string[] = [];
  const work = ({ user }: Connection) => {
    users.push(user);
    return Promise.reject(DENIED);
  };
  await assert.rejects(fakePool().run(0n, work), DENIED);
  assert.deepEqual(users, ["1", "2"]);
});

Deno.test("A login that replay overtakes is made again, and only such a one", async () => {
  let replayedLsn = 0n;
  let probes = 0;
  const probe = () => {
    if (++probes === 1) replayedLsn++;
    return Promise.reject(mayNotRead("reader"));
  };
  const pool = fakePool({ dialect: { probe }, progress: () => replayedLsn });
  await assert.rejects(pool.run(0n, () => Promise.resolve()), { code: "SHADOW_SETUP" });
  assert.equal(probes, 2);
});

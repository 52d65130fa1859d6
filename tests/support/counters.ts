// Moves a cluster's 32-bit counters, so that a test can see them wrap round.

import type { Cluster, ClusterOptions } from "../../tools/postgres/cluster.ts";

export const WRAP = 2 ** 32;

export interface Counters {
  xid?: number;
  oid?: number;
  /** The next multixact, and where its members go. It needs a high `xid` too. */
  multixact?: { id: number; offset: number };
}

/** Restarts the server with these next values. The WAL starts afresh, so the archive is emptied. */
export async function setCounters(cluster: Cluster, { xid, oid, multixact }: Counters) {
  const reset = async (args: (string | number)[], logs: [string, number][]) => {
    await cluster.stop();
    await cluster.tool("pg_resetwal", [...args.map(String), cluster.data]);
    for (const [log, number] of logs) {
      const name = Math.floor(number).toString(16).toUpperCase().padStart(4, "0");
      Deno.writeFileSync(`${cluster.data}/${log}/${name}`, new Uint8Array(256 * 1024));
      cluster.own(`${cluster.data}/${log}/${name}`);
    }
    for (const { name } of Deno.readDirSync(cluster.archive)) {
      Deno.removeSync(`${cluster.archive}/${name}`);
    }
    await cluster.start();
  };
  // Counters move in steps that freezing can keep up with, and that force no autovacuum.
  cluster.configure({ autovacuum_freeze_max_age: 2e9, autovacuum_multixact_freeze_max_age: 2e9 });
  for (const step of [1.5e9, 3e9].filter((step) => step < (xid ?? 0))) {
    await freezeAll(cluster);
    await reset(["-x", step, ...multixact ? ["-m", `${step},${step}`] : []], [
      ["pg_xact", step / 2 ** 20],
      ...multixact ? [["pg_multixact/offsets", step / 2 ** 16] as [string, number]] : [],
    ]);
  }
  if (xid && xid > 1.5e9) await freezeAll(cluster);
  const args = oid ? ["-o", String(oid)] : [];
  const logs: [string, number][] = [];
  if (xid) {
    args.push("-x", String(xid));
    logs.push(["pg_xact", xid / 2 ** 20]);
  }
  if (multixact) {
    const { id, offset } = multixact;
    args.push("-m", `${id},${id}`, "-O", String(offset));
    logs.push(["pg_multixact/offsets", id / 2 ** 16], ["pg_multixact/members", offset / 52352]);
  }
  await reset(args, logs);
}

/** Options for a cluster whose OIDs are negative as signed numbers, and soon wrap round. */
export const HIGH_OIDS: ClusterOptions = {
  beforeStart: (cluster) => cluster.tool("pg_resetwal", ["-o", String(WRAP - 500), cluster.data]),
};

export async function freezeAll(cluster: Cluster) {
  await cluster.sql("ALTER DATABASE template0 ALLOW_CONNECTIONS true");
  await cluster.tool("vacuumdb", ["--all", "--freeze"]);
}

/** SQL that uses up xids until they have wrapped round. */
export const WRAP_XIDS = `DO $$ BEGIN
  WHILE pg_current_xact_id() < '${WRAP}' LOOP COMMIT; END LOOP; END $$;`;

/** SQL that uses up OIDs until this one is next. It must not be the first after the wrap. */
export function skipToOid(oid: number | string) {
  return `DO $$ DECLARE taken oid; BEGIN FOR i IN 1..5000 LOOP
    taken := lo_create(0); PERFORM lo_unlink(taken);
    IF taken::int8 = ${oid} - 1 THEN RETURN; END IF;
  END LOOP; RAISE 'OID ${oid} is out of reach'; END $$;`;
}

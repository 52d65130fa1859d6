// `restore` of one table that is a tenth of its cluster, beside a point-in-time recovery and a COPY.

import { Cluster } from "../postgres/cluster.ts";
import type { Bench } from "./subjects.ts";
import { compare } from "./timing.ts";

const TABLE_COUNT = 10;
const ROWS = 1_000_000;
const TRANSACTIONS = 500_000;

/** Takes the backup, the folder for its copy, the archive, an xid and PostgreSQL's programs. */
const RECOVERY = `set -e
cp -Rp "$1" "$2"
touch "$2/recovery.signal"
cat >> "$2/postgresql.auto.conf" <<END
port = 5433
archive_mode = off
hot_standby = off
restore_command = 'cp $3/%f %p'
recovery_target_xid = '$4'
recovery_target_inclusive = off
recovery_target_action = promote
END
"$5/pg_ctl" -D "$2" -l "$2/log" -W start
until "$5/pg_isready" -q -h "$(dirname "$2")" -p 5433 -U postgres; do sleep 0.05; done
"$5/psql" -X -h "$(dirname "$2")" -p 5433 -U postgres -c 'COPY customer_0 TO STDOUT'
"$5/pg_ctl" -D "$2" -m immediate stop`;

export async function benchRestore(bench: Bench): Promise<void> {
  const settings = { wal_level: "replica", shared_buffers: "128MB", synchronous_commit: "off" };
  await using cluster = await Cluster.create(17, { segmentMegabytes: 16, archive: true, settings });
  const { folder, archive, bin } = cluster;
  for (let table = 0; table < TABLE_COUNT; table++) {
    await cluster.sql(`
      CREATE TABLE customer_${table} AS SELECT g::bigint AS id, 'Customer ' || g AS name,
        md5(g::text) || '@example.com' AS email, (g * 0.37)::numeric(12, 2) AS balance,
        to_timestamp(1.7e9 + g) AS created FROM generate_series(1, ${ROWS}) g;
      ALTER TABLE customer_${table} ADD PRIMARY KEY (id); VACUUM customer_${table}`);
  }
  const [backup, copy, script] = ["backup", "copy", "work.sql"].map((name) => `${folder}/${name}`);
  await cluster.tool("pg_basebackup", ["-D", backup, "-c", "fast", "--no-sync"]);
  const start = await cluster.sql("SELECT pg_current_wal_lsn()");
  Deno.writeTextFileSync(
    script,
    `\\set table random(0, ${TABLE_COUNT - 1})\n\\set id random(1, ${ROWS})
    UPDATE customer_:table SET balance = balance + 1 WHERE id = :id;\n`,
    { mode: 0o644 },
  );
  cluster.own(script);
  await cluster.tool("pgbench", ["-n", "-c", "2", "-t", `${TRANSACTIONS / 2}`, "-f", script]);
  const xid = await cluster.sql(
    "BEGIN; DROP TABLE customer_0; SELECT pg_current_xact_id(); COMMIT",
  );
  const wal = await cluster.sql(`SELECT pg_size_pretty(pg_current_wal_lsn() - '${start}')`);
  const size = await cluster.sql(`SELECT pg_size_pretty(pg_database_size('postgres') * 10 / 9)`);
  await cluster.switchWal();
  await cluster.stop();

  const asOwner = Deno.uid() === 0
    ? ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    : [];
  const args = [
    "restore",
    archive,
    "--backup",
    backup,
    "--table",
    "customer_0",
    "--before-xid",
    xid,
  ];
  await compare(
    `One table of a cluster of ${size}, after ${wal} of WAL`,
    Math.min(bench.rounds, 3),
    [
      {
        name: "recovery and COPY",
        prepare: () => Deno.remove(copy, { recursive: true }).catch(() => {}),
        command: [
          ...asOwner,
          "env",
          "-C",
          folder,
          "sh",
          "-c",
          RECOVERY,
          "sh",
          backup,
          copy,
          archive,
          xid,
          bin,
        ],
      },
      ...bench.inBothForms("restore", args),
    ],
  );
}

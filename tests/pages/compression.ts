import type { Cluster } from "../../tools/postgres/cluster.ts";
import { rotated } from "../../tools/rotation.ts";

/** Sets `wal_compression` to this run's choice among the methods that the server was built with. */
export async function rotateCompression(cluster: Cluster) {
  const methods = await cluster.sql(
    "SELECT unnest(array_remove(enumvals, 'on')) FROM pg_settings WHERE name = 'wal_compression'",
  );
  cluster.configure({
    wal_compression: rotated("compression", methods.split("\n"), cluster.major),
  });
  await cluster.sql("SELECT pg_reload_conf()");
}

// `filter` on an archive in MinIO, beside the same files in a folder. MinIO shares the cores.

import { Minio } from "../minio.ts";
import { compressedCopy } from "./compressed.ts";
import type { Bench } from "./subjects.ts";
import { compare } from "./timing.ts";
import { benchWorkload } from "./workloads.ts";

export async function benchS3(bench: Bench): Promise<void> {
  const { wal, label } = await benchWorkload();
  await using minio = await Minio.start();
  for (const [kind, folder] of [["plain", wal], ["zst", await compressedCopy(wal, "zst")]]) {
    const remote = await minio.upload(folder, kind);
    await compare(`${label}, ${kind}`, bench.rounds, [
      ...bench.inBothForms("filter a folder", ["filter", folder]),
      ...bench.inBothForms("filter s3://", ["filter", remote]),
    ]);
  }
}

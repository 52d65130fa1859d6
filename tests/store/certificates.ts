import { AUTHORITY, makeCertificate } from "../pg/support.ts";

/** Makes the files that `Minio` needs for HTTPS on 127.0.0.1, and returns the folder. */
export async function certificatesIn(folder: string) {
  await makeCertificate(folder, "ca", { extensions: AUTHORITY });
  const extensions = ["subjectAltName=IP:127.0.0.1"];
  await makeCertificate(folder, "public", { issuer: "ca", extensions });
  Deno.renameSync(`${folder}/public.key`, `${folder}/private.key`);
  return folder;
}

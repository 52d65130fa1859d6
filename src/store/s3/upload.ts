// Writes an object, in parts if it is large.

import { createHash } from "node:crypto";
import { WalsieveError } from "../../base/errors.ts";
import type { Condition, Content } from "../store.ts";
import { notS3 } from "./errors.ts";
import { failureOf, type Reply, type S3Request, send } from "./request.ts";
import { textOf } from "./xml.ts";

/** Tests lower this. S3 takes no part under 5 MB but the last, and at most 10,000. */
export const uploadLimits = { partBytes: 16 * 2 ** 20 };

/**
 * Each upload marks its object with a random value. If a reply is lost, the retry fails its own
 * condition, and the mark tells that from another writer's object.
 */
const MARK_HEADER = "x-amz-meta-walsieve-upload";

interface Part {
  readonly body: Uint8Array;
  readonly isLast: boolean;
}

export async function upload(
  location: string,
  content: Content,
  { ifAbsent, ifMatch, signal }: Condition & { readonly signal?: AbortSignal },
): Promise<boolean> {
  const request: S3Request = { method: "PUT", action: "write", location, signal };
  const mark = { [MARK_HEADER]: crypto.randomUUID() };
  const condition = {
    ...ifAbsent ? { "if-none-match": "*" } : {},
    ...ifMatch === undefined ? {} : { "if-match": ifMatch },
  };
  const parts = partsOf(content);
  const first = (await parts.next()).value!;
  const expects = ifMatch === undefined ? [412] : [404, 412];
  const sending = first.isLast
    ? sendBody({ ...request, headers: { ...mark, ...condition }, expects }, first.body)
    : uploadParts(request, first, parts, mark, condition);
  const { status } = await sending.finally(() => parts.return());
  if (status < 300) return true;
  const { headers } = await send({ ...request, method: "HEAD", expects: [404] });
  if (headers.get(MARK_HEADER) === mark[MARK_HEADER]) return true;
  if (status === 412 || ifMatch !== undefined) return false;
  throw new WalsieveError(
    "STORE_UNAVAILABLE",
    `${failureOf(request)}: the store dropped the upload before it was complete`,
    "Run again",
  );
}

async function uploadParts(
  request: S3Request,
  first: Part,
  rest: AsyncIterator<Part, void>,
  mark: Record<string, string>,
  condition: Record<string, string>,
): Promise<Reply> {
  const start = await send({ ...request, method: "POST", query: { uploads: "" }, headers: mark });
  const uploadId = textOf(start.xml, "UploadId");
  if (!uploadId) throw notS3(failureOf(request), "the ID of an upload");
  let reply: Reply | undefined;
  try {
    const listed = [];
    for (let part: Part | void = first; part; part = (await rest.next()).value) {
      const partNumber: string = String(listed.length + 1);
      const { body } = part;
      const { headers } = await sendBody({ ...request, query: { partNumber, uploadId } }, body);
      const etag = headers.get("etag") ?? "";
      if (!/^[^<>&]+$/.test(etag)) throw notS3(failureOf(request), "an ETag");
      listed.push(`<Part><PartNumber>${partNumber}</PartNumber><ETag>${etag}</ETag></Part>`);
    }
    const xml = `<CompleteMultipartUpload>${listed.join("")}</CompleteMultipartUpload>`;
    reply = await send({
      ...request,
      method: "POST",
      query: { uploadId },
      headers: { ...condition, "content-type": "application/xml" },
      body: new TextEncoder().encode(xml),
      expects: [404, 412],
    });
    if (reply.status === 200 && reply.xml?.name !== "CompleteMultipartUploadResult") {
      throw notS3(failureOf(request), "the result of the upload");
    }
    return reply;
  } finally {
    // The parts of an unfinished upload are invisible, but are paid for.
    if (reply?.status !== 200) {
      await send({ ...request, method: "DELETE", query: { uploadId } }).catch(() => {});
    }
  }
}

/** The store checks the digest, so a body that is damaged on its way is sent again. */
function sendBody(request: S3Request, body: Uint8Array): Promise<Reply> {
  const digest = createHash("md5").update(body).digest("base64");
  return send({ ...request, body, headers: { ...request.headers, "content-md5": digest } });
}

/** Cuts content into parts, of which there is at least one. A part is valid until the next is pulled. */
async function* partsOf(content: Content): AsyncGenerator<Part, void> {
  const { partBytes } = uploadLimits;
  let buffer = new Uint8Array();
  let filled = 0;
  for await (let chunk of content instanceof Uint8Array ? [content] : content) {
    while (chunk.length > 0) {
      if (filled === partBytes) {
        yield { body: buffer, isLast: false };
        filled = 0;
      }
      const count = Math.min(chunk.length, partBytes - filled);
      if (filled + count > buffer.length) {
        const larger = new Uint8Array(Math.min(partBytes, Math.max(filled + count, 4 * filled)));
        larger.set(buffer);
        buffer = larger;
      }
      buffer.set(chunk.subarray(0, count), filled);
      filled += count;
      chunk = chunk.subarray(count);
    }
  }
  yield { body: buffer.subarray(0, filled), isLast: true };
}

// Shows a bucket's keys as files and folders.

import type { Entry, ListOptions, Stat } from "../store.ts";
import { parseAddress } from "./address.ts";
import { notS3 } from "./errors.ts";
import { failureOf, type Reply, type S3Request, send } from "./request.ts";
import { childrenOf, textOf, type XmlElement } from "./xml.ts";

/** Tests lower this. It is also the most that S3 gives. */
export const listingLimits = { pageKeys: 1000 };

interface Page {
  readonly entries: Entry[];
  /** What asks for the next page, if there is one. */
  readonly token: string | undefined;
}

export async function listObjects(folder: string, options: ListOptions): Promise<Entry[]> {
  const entries: Entry[] = [];
  let token: string | undefined;
  do {
    const page = await listPage(folder, listingLimits.pageKeys, token, options);
    // Consoles mark a folder with an empty object whose key ends in a slash.
    entries.push(...page.entries.filter(({ name }) => name !== ""));
    token = page.token;
  } while (token !== undefined);
  return entries;
}

export async function statObject(location: string): Promise<Stat | undefined> {
  const { key } = parseAddress(location);
  const request: S3Request = { method: "HEAD", action: "read", location };
  const head = key === "" || key.endsWith("/")
    ? undefined
    : await send({ ...request, expects: [400, 403, 404] });
  const file = head && fileOf(head);
  if (file && file.bytes > 0) return file;
  // A reply to HEAD does not say why it is a refusal, but a listing's does. And a policy may allow
  // what lies under a prefix, and not the prefix itself.
  const { entries, token } = await listPage(location, 1, undefined, {});
  if (key === "" || entries.length > 0 || token !== undefined) return { isFolder: true, bytes: 0 };
  if (!head || file || head.status === 404) return file;
  // The refusal may have been for the wrong region, which the listing has since corrected.
  return fileOf(await send({ ...request, expects: [404] }));
}

/** The object that a reply to HEAD describes, if there is one. */
function fileOf({ status, headers }: Reply): Stat | undefined {
  if (status !== 200) return undefined;
  const bytes = Number(headers.get("content-length"));
  return { isFolder: false, bytes, etag: headers.get("etag") ?? undefined };
}

async function listPage(
  folder: string,
  maxKeys: number,
  token: string | undefined,
  { after, signal }: ListOptions,
): Promise<Page> {
  const prefix = parseAddress(folder).key.replace(/\/+$/, "").replace(/.$/s, "$&/");
  const query = {
    "list-type": "2",
    prefix,
    delimiter: "/",
    // XML cannot hold every character that a key can.
    "encoding-type": "url",
    "max-keys": String(maxKeys),
    "start-after": after === undefined || token !== undefined ? undefined : prefix + after,
    "continuation-token": token,
  };
  const request: S3Request = {
    method: "GET",
    action: "list",
    location: folder,
    isForBucket: true,
    query,
    signal,
  };
  const { xml } = await send(request);
  if (xml?.name !== "ListBucketResult") throw notS3(failureOf(request), "a listing");
  const isEscaped = textOf(xml, "EncodingType") === "url";
  const nameIn = (element: XmlElement, child: string): string => {
    const text = textOf(element, child) ?? "";
    return (isEscaped ? decodeURIComponent(text.replaceAll("+", " ")) : text).slice(prefix.length);
  };
  const files = childrenOf(xml, "Contents").map((element) => ({
    name: nameIn(element, "Key"),
    isFolder: false,
    bytes: Number(textOf(element, "Size")),
    etag: textOf(element, "ETag"),
  }));
  const folders = childrenOf(xml, "CommonPrefixes")
    .map((element) => ({ name: nameIn(element, "Prefix").slice(0, -1), isFolder: true, bytes: 0 }));
  const isTruncated = textOf(xml, "IsTruncated") === "true";
  const next = isTruncated ? textOf(xml, "NextContinuationToken") : undefined;
  if (isTruncated && (!next || next === token)) {
    throw notS3(failureOf(request), "a token for the listing's next page");
  }
  return { entries: [...files, ...folders], token: next };
}

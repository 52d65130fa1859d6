// From an `s3://` location to the URL of a request.

import { usageError } from "../../base/errors.ts";
import type { Settings } from "./settings.ts";

export interface Address {
  readonly bucket: string;
  /** Empty for the bucket itself. */
  readonly key: string;
}

export function parseAddress(location: string): Address {
  const [, bucket, key = ""] = /^s3:\/\/([a-z0-9][\w.-]*)(?:\/(.*))?$/is.exec(location) ?? [];
  if (bucket === undefined) {
    // The text is not shown, since it may hold a password.
    throw usageError(
      "Expected s3://BUCKET/PREFIX, found an s3:// URL with no valid name of a bucket",
      "Give the host in AWS_ENDPOINT_URL, and the keys in AWS_ACCESS_KEY_ID and " +
        "AWS_SECRET_ACCESS_KEY",
    );
  }
  // `fetch` would resolve these, and ask for another object.
  if (/(^|\/)\.\.?(\/|$)/.test(key)) {
    throw usageError(`Expected no . or .. in ${location}`, "Spell the key out in full");
  }
  return { bucket, key };
}

export function urlOf(
  { bucket, key }: Address,
  query: Readonly<Record<string, string | undefined>>,
  { endpoint, region, isPathStyle }: Pick<Settings, "endpoint" | "region" | "isPathStyle">,
): string {
  const domain = region.startsWith("cn-") ? "amazonaws.com.cn" : "amazonaws.com";
  const { protocol, host, pathname } = endpoint ?? new URL(`https://s3.${region}.${domain}`);
  // Amazon's certificate covers one label before its own name. Other stores seldom have such names.
  const isInPath = isPathStyle ?? (endpoint !== undefined || !/^[a-z0-9-]{3,63}$/.test(bucket));
  const base = pathname.replace(/\/$/, "");
  const root = isInPath ? `${host}${base}/${bucket}` : `${bucket}.${host}${base}`;
  const pairs = Object.entries(query)
    .flatMap(([name, value]) => value === undefined ? [] : [`${name}=${encode(value)}`]);
  const path = key.split("/").map(encode).join("/");
  return `${protocol}//${root}/${path}${pairs.length > 0 ? "?" : ""}${pairs.join("&")}`;
}

/** Escapes all but RFC 3986's unreserved characters, as the signature does. */
function encode(text: string): string {
  return encodeURIComponent(text)
    .replace(/[!'()*]/g, (mark) => `%${mark.charCodeAt(0).toString(16).toUpperCase()}`);
}

// Says what a failed request means, and whether it may succeed later.

import { WalsieveError } from "../../base/errors.ts";
import { badSettings, type Credentials } from "./settings.ts";
import { textOf, type XmlElement } from "./xml.ts";

const PASSING_STATUSES = [408, 429, 500, 502, 503, 504];
const PASSING_CODES = [
  "BadDigest",
  "ConditionalRequestConflict",
  "IncompleteBody",
  "InternalError",
  "OperationAborted",
  "RequestTimeout",
  "SlowDown",
];

const CHECK_KEYS = "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN, and " +
  "that AWS_ENDPOINT_URL names the store that issued them";
const REMEDIES: Readonly<Record<string, string>> = {
  AccessDenied: "Allow these keys s3:ListBucket and s3:GetObject there, and for output also " +
    "s3:PutObject and s3:DeleteObject",
  ExpiredToken: "Renew the credentials and run again",
  InvalidAccessKeyId: CHECK_KEYS,
  InvalidObjectState: "Restore the object from its archival storage class and run again",
  InvalidToken: CHECK_KEYS,
  InvalidTokenId: CHECK_KEYS,
  NoSuchBucket: "Check the bucket's name and AWS_ENDPOINT_URL",
  RequestTimeTooSkewed: "Set this machine's clock",
  SignatureDoesNotMatch: CHECK_KEYS,
};

export function noSuchObject(location: string): WalsieveError {
  return new WalsieveError(
    "IO_FAILED",
    `Cannot read ${location}: no such object`,
    "Check the URL for a typing mistake, and that the object has not expired",
  );
}

/** @param failure The start of the message, such as `Cannot read s3://bucket/key`. */
export function unavailable(failure: string, reason: string): WalsieveError {
  return new WalsieveError(
    "STORE_UNAVAILABLE",
    `${failure}: ${reason}`,
    "Check the network, the store and AWS_ENDPOINT_URL, and run again",
  );
}

/** Explains what `fetch` or a read of its body threw. */
export function networkError(failure: string, origin: string, error: unknown): unknown {
  if (!(error instanceof Error) || /^(NotCapable|PermissionDenied)$/.test(error.name)) return error;
  const { message } = error.cause instanceof Error ? error.cause : error;
  const reason = message.replace(/^error sending request.*?\): /s, "");
  if (!/invalid peer certificate/.test(reason)) return unavailable(failure, `${origin}: ${reason}`);
  return badSettings(
    `${failure}: ${origin}: ${reason}`,
    "Set AWS_CA_BUNDLE to the certificate of the authority that signed the store's, and use a " +
      "host name that the store's certificate lists",
  );
}

/** Explains a reply with an unexpected status. `reply` is its `Error` element, if it has one. */
export function replyError(
  failure: string,
  status: number,
  reply: XmlElement | undefined,
  { secretAccessKey, sessionToken }: Credentials,
): WalsieveError {
  const code = textOf(reply, "Code") ?? "";
  let words = [code, textOf(reply, "Message")].filter(Boolean).join(": ");
  // A store may quote the request.
  for (const secret of [secretAccessKey, sessionToken]) {
    if (secret) words = words.replaceAll(secret.reveal(), "***");
  }
  const reason = `the store answered ${status} ${words.slice(0, 300)}`.replace(/[. ]+$/, "");
  if (PASSING_STATUSES.includes(status) || PASSING_CODES.includes(code)) {
    return unavailable(failure, reason);
  }
  const remedy = Object.hasOwn(REMEDIES, code)
    ? REMEDIES[code]
    : "Check AWS_ENDPOINT_URL, AWS_REGION, the credentials and the bucket's policy";
  return new WalsieveError("STORE_REFUSED", `${failure}: ${reason}`, remedy);
}

export function notS3(failure: string, expected: string): WalsieveError {
  return new WalsieveError(
    "STORE_REFUSED",
    `${failure}: expected ${expected} in the reply, found something else`,
    "Check that AWS_ENDPOINT_URL names the store's S3 API, and not its console or a web page",
  );
}

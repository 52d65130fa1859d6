// Signs and sends requests to S3, with time-outs and retries.

import { AwsV4Signer } from "npm:aws4fetch@1.0.20";
import { concat } from "../../base/bytes.ts";
import { clock } from "../../base/clock.ts";
import { WalsieveError } from "../../base/errors.ts";
import { remember } from "../../base/remember.ts";
import { retry } from "../../base/retry.ts";
import { attemptIo } from "../../fs/io_error.ts";
import { parseAddress, urlOf } from "./address.ts";
import { networkError, noSuchObject, notS3, replyError, unavailable } from "./errors.ts";
import { isRegion, readSettings, type Settings } from "./settings.ts";
import { rootOf, textOf, type XmlElement } from "./xml.ts";

/** Tests lower these. */
export const requestLimits = {
  firstMilliseconds: 100,
  maxMilliseconds: 5000,
  /** How long the store may stay silent. */
  stallMilliseconds: 30_000,
};

/** `fetch` does not show an upload's progress, so an upload gets the time that this rate needs. */
const MIN_UPLOAD_BYTES_PER_MILLISECOND = 32;
const CHUNK_BYTES = 256 * 1024;
/** A page of a listing has 1,000 keys of up to 1 kB, which escaping can treble. */
const MAX_XML_BYTES = 8 * 2 ** 20;

export interface S3Request {
  readonly method: "GET" | "HEAD" | "PUT" | "POST" | "DELETE";
  /** A verb that completes "Cannot ...". */
  readonly action: string;
  readonly location: string;
  /** The request is for the location's bucket, as a listing is. */
  readonly isForBucket?: boolean;
  readonly query?: Readonly<Record<string, string | undefined>>;
  readonly headers?: Readonly<Record<string, string>>;
  readonly body?: Uint8Array;
  /** The statuses beside 200 to 299 that are no error. */
  readonly expects?: readonly number[];
  readonly signal?: AbortSignal;
}

export interface Reply {
  readonly status: number;
  readonly headers: Headers;
  readonly xml: XmlElement | undefined;
}

/** A reply whose body is yet to be read. */
export interface OpenReply extends Omit<Reply, "xml">, Disposable {
  /** The body's next chunk, or undefined at its end. */
  next(): Promise<Uint8Array | undefined>;
}

/** The regions that buckets have turned out to be in, by endpoint and name. */
const regions = new Map<string, string>();
const signingKeys = new Map<string, ArrayBuffer>();
const clients = new Map<string, Deno.HttpClient>();

export function failureOf({ action, location }: S3Request): string {
  return `Cannot ${action} ${location}`;
}

/** Runs `work` again, a few times, while the store is unavailable. */
export function withRetries<Result>(
  work: () => Promise<Result>,
  signal: AbortSignal | undefined,
): Promise<Result> {
  const mayPass = (error: unknown, attempt: number): boolean =>
    error instanceof WalsieveError && error.code === "STORE_UNAVAILABLE" &&
    attempt < readSettings().attempts;
  return retry(work, { ...requestLimits, mayPass, signal });
}

/** Sends a request whose reply is XML or empty, with retries. */
export function send(request: S3Request): Promise<Reply> {
  return withRetries(async () => {
    using reply = await open(request);
    const { status, headers } = reply;
    const xml = await readXml(reply, request);
    // The completion of an upload can fail after its status has been sent.
    if (status === 200 && xml?.name === "Error") {
      throw replyError(failureOf(request), status, xml, readSettings().credentials);
    }
    return { status, headers, xml };
  }, request.signal);
}

/** Sends a request once, or twice if the bucket turns out to be in another region. */
export async function open(request: S3Request, mayMove = true): Promise<OpenReply> {
  const { bucket } = parseAddress(request.location);
  const settings = readSettings();
  const place = `${settings.endpoint} ${bucket}`;
  const region = regions.get(place) ?? settings.region;
  const reply = await exchange(request, { ...settings, region });
  const { status, headers } = reply;
  if ((status >= 200 && status < 300) || request.expects?.includes(status)) return reply;
  using refusal = reply;
  const xml = await readXml(refusal, request);
  const named = headers.get("x-amz-bucket-region") ?? textOf(xml, "Region") ?? region;
  if (mayMove && named !== region && isRegion(named)) {
    regions.set(place, named);
    return await open(request, false);
  }
  if (textOf(xml, "Code") === "NoSuchKey") throw noSuchObject(request.location);
  throw replyError(failureOf(request), status, xml, settings.credentials);
}

async function exchange(request: S3Request, settings: Settings): Promise<OpenReply> {
  const { method, body, signal } = request;
  const { url, headers } = await sign(request, settings);
  // Otherwise `fetch` would unpack an object that was stored with a Content-Encoding.
  headers.set("accept-encoding", "identity");
  const client = clientFor(settings.caBundle);
  const connection = new AbortController();
  const abort = (): void => connection.abort();
  const close = (): void => {
    signal?.removeEventListener("abort", abort);
    abort();
  };
  signal?.addEventListener("abort", abort);
  if (signal?.aborted) abort();

  /** Only the time that is spent waiting counts, so a slow reader is not taken for a stall. */
  async function waitFor<Result>(work: Promise<Result>, milliseconds: number): Promise<Result> {
    const cancel = clock.after(milliseconds, abort);
    try {
      return await work;
    } catch (error) {
      const hasStalled = connection.signal.aborted && !signal?.aborted;
      close();
      if (!hasStalled) throw networkError(failureOf(request), url.origin, error);
      const seconds = Math.ceil(milliseconds / 1000);
      throw unavailable(failureOf(request), `${url.origin} was silent for ${seconds} s`);
    } finally {
      cancel();
    }
  }

  const { stallMilliseconds } = requestLimits;
  const response = await waitFor(
    fetch(url, {
      method,
      headers,
      body: body as Uint8Array<ArrayBuffer> | undefined,
      client,
      // A signed request goes only to the host that the settings name.
      redirect: "manual",
      signal: connection.signal,
    }),
    stallMilliseconds + (body?.length ?? 0) / MIN_UPLOAD_BYTES_PER_MILLISECOND,
  );
  const reader = response.body?.getReader({ mode: "byob" });
  let buffer: ArrayBuffer | undefined;

  /** The default reader gives 64 kB at a time, which costs more than the copy here does. */
  async function next(): Promise<Uint8Array | undefined> {
    if (!reader) return undefined;
    const into = new Uint8Array(buffer ?? new ArrayBuffer(CHUNK_BYTES));
    const { done, value } = await waitFor(reader.read(into), stallMilliseconds);
    const isFull = value?.length === CHUNK_BYTES;
    buffer = isFull ? undefined : value?.buffer;
    return done ? undefined : isFull ? value : value.slice();
  }

  return {
    status: response.status,
    headers: response.headers,
    next,
    [Symbol.dispose]() {
      signal?.removeEventListener("abort", abort);
      reader?.cancel().catch(() => {});
    },
  };
}

function sign(request: S3Request, settings: Settings): Promise<{ url: URL; headers: Headers }> {
  const { method, location, isForBucket, query = {}, headers } = request;
  const { bucket, key } = parseAddress(location);
  const { accessKeyId, secretAccessKey, sessionToken } = settings.credentials;
  // There is a key for each day, region and secret.
  if (signingKeys.size > 16) signingKeys.clear();
  return new AwsV4Signer({
    method,
    url: urlOf({ bucket, key: isForBucket ? "" : key }, query, settings),
    headers,
    accessKeyId,
    secretAccessKey: secretAccessKey.reveal(),
    sessionToken: sessionToken?.reveal(),
    service: "s3",
    region: settings.region,
    cache: signingKeys,
  }).sign();
}

function clientFor(caBundle: string | undefined): Deno.HttpClient | undefined {
  if (caBundle === undefined) return undefined;
  return remember(clients, caBundle, () => {
    const text = attemptIo("read AWS_CA_BUNDLE,", caBundle, () => Deno.readTextFileSync(caBundle));
    return Deno.createHttpClient({ caCerts: [text] });
  });
}

async function readXml(reply: OpenReply, request: S3Request): Promise<XmlElement | undefined> {
  const chunks = [];
  let bytes = 0;
  for (let chunk; (chunk = await reply.next());) {
    bytes += chunk.length;
    if (bytes > MAX_XML_BYTES) throw notS3(failureOf(request), "at most 8 MB of XML");
    chunks.push(chunk);
  }
  return bytes === 0 ? undefined : rootOf(new TextDecoder().decode(concat(chunks)).trimStart());
}

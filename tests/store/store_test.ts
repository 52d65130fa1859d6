// The S3 client against MinIO, with faults from a proxy.

import assert from "node:assert/strict";
import { inspect } from "node:util";
import { gzipSync } from "node:zlib";
import { AwsClient } from "npm:aws4fetch@1.0.20";
import { listBackups } from "../../src/backup/backup.ts";
import { concat } from "../../src/base/bytes.ts";
import { Prefetcher } from "../../src/store/prefetcher.ts";
import { listingLimits } from "../../src/store/s3/listing.ts";
import { requestLimits, send } from "../../src/store/s3/request.ts";
import { uploadLimits } from "../../src/store/s3/upload.ts";
import { list, put, type Range, read, remove, stat } from "../../src/store/store.ts";
import { Minio } from "../../tools/minio.ts";
import { until } from "../../tools/poll.ts";
import { noise } from "../support/compression.ts";
import { assertSameBytes, MEGABYTE, Scratch } from "../support/fixtures.ts";
import { Random } from "../support/random.ts";
import { certificatesIn } from "./certificates.ts";
import { Proxy } from "./proxy.ts";

const DATA = noise(new Random(1), MEGABYTE);
const whole = async (location: string, range?: Range) =>
  concat(await Array.fromAsync(read(location, range)));
const encode = (text: string) => new TextEncoder().encode(text);

function changed<Limits extends object>(limits: Limits, values: Partial<Limits>): Disposable {
  const before = { ...limits };
  Object.assign(limits, values);
  return { [Symbol.dispose]: () => void Object.assign(limits, before) };
}

Deno.test("S3", async (test) => {
  using scratch = new Scratch();
  await using minio = await Minio.start({ region: "eu-north-1" });
  using proxy = new Proxy(minio);
  using _quick = changed(requestLimits, { firstMilliseconds: 1 });
  const { root } = minio;
  const object = `${root}/object`;
  await put(object, DATA);

  await test.step("the first request to a bucket in another region may be a stat", async () => {
    for (const [location, bytes] of [[object, DATA.length], [`${object}-missing`]] as const) {
      // The region is remembered for each endpoint, and a new proxy is a new endpoint.
      using fresh = new Proxy(minio);
      assert.equal((await stat(location))?.bytes, bytes);
      assert.match(fresh.requests[0], /^HEAD [^]*\/us-east-1\//);
    }
    Deno.env.set("AWS_ENDPOINT_URL", proxy.endpoint);
  });

  await test.step("keys that are limited to a prefix find the backup in it", async () => {
    await put(`${root}/own/base/base.tar`, DATA);
    const body = "<Error><Code>AccessDenied</Code></Error>";
    proxy.inject(/./);
    proxy.onRequest = (head) => {
      if (/^\S+ \S*own(\/|%2F)base/.test(head)) return undefined;
      return { status: 403, body: head.startsWith("HEAD") ? "" : body };
    };
    const backups = await listBackups(`${root}/own/base`);
    assert.deepEqual(backups.map(({ location }) => location), [`${root}/own/base`]);
    assert(proxy.count(/^HEAD \S*own\/identity/) > 0);
    await assert.rejects(listBackups(`${root}/own`), { code: "STORE_REFUSED" });
    proxy.inject(/./);
  });

  await test.step("a folder lists and reads as its local copy does, over pages", async () => {
    using _ = changed(listingLimits, { pageKeys: 2 });
    const names = [
      "a b+c",
      "%41&<é>",
      "q?x=1#y",
      "it's(*)!",
      "tab\tand\x01",
      "😀",
      "d +/in",
      "e/f/g",
    ];
    const files = Object.fromEntries(names.map((name) => [name, encode(name)]));
    const local = scratch.folder({ ...files, empty: new Uint8Array() });
    const remote = await minio.upload(local, "odd +%key");
    await put(`${root}/odd +%key-beside`, DATA);
    const plain = async (folder: string, after?: string) =>
      (await list(folder, { after })).map(({ name, isFolder, bytes }) => [name, isFolder, bytes]);
    assert.equal((await plain(remote)).length, 9);
    for (const under of ["", "/", "/d +", "/e"]) {
      assert.deepEqual(await plain(remote + under), await plain(local + under));
    }
    assert.deepEqual(await plain(remote, "d"), await plain(local, "d"));
    for (const name of [...names, "empty", "e", "e/", "missing", "empty/below"]) {
      const [ours, theirs] = [await stat(`${remote}/${name}`), await stat(`${local}/${name}`)];
      assert.deepEqual([ours?.isFolder, ours?.bytes], [theirs?.isFolder, theirs?.bytes], name);
      if (ours?.isFolder !== false) continue;
      assert.deepEqual(await whole(`${remote}/${name}`), await whole(`${local}/${name}`));
    }
    assert.deepEqual(await list(`${remote}/missing`), []);
    assert.equal((await stat(root))?.isFolder, true);
  });

  await test.step("a range is exact, and a short or missing object is named", async () => {
    const file = `${scratch.folder({ object: DATA })}/object`;
    for (const location of [object, file]) {
      for (const [offset, bytes] of [[0, 1], [7, 600_000], [MEGABYTE - 1, 1], [5, 0]]) {
        const part = await whole(location, { offset, bytes });
        assertSameBytes(part, DATA.subarray(offset, offset + bytes));
      }
      for (const offset of [MEGABYTE - 1, MEGABYTE + 9]) {
        await assert.rejects(whole(location, { offset, bytes: 2 }), /object: expected 2 bytes/);
      }
      await assert.rejects(whole(`${location}2`), {
        code: "IO_FAILED",
        message: /object2: no such/,
      });
    }
  });

  await test.step("an object with a Content-Encoding is given as it is stored", async () => {
    const [location, body] = [`${root}/encoded`, new Uint8Array(gzipSync("text"))];
    const headers = { "content-encoding": "gzip" };
    await send({ method: "PUT", action: "write", location, body, headers });
    assert.deepEqual(await whole(location), body);
  });

  await test.step("a broken or stalled download goes on from where it was", async () => {
    // There are more breaks than attempts, but each comes after progress.
    proxy.inject(/^GET/, { status: 503 }, ...Array(9).fill({ afterBytes: 100_000 }));
    assertSameBytes(await whole(object), DATA);
    assert(proxy.count(/range: bytes=[1-9]/) >= 9);
    assert.equal(proxy.count(/if-match/), proxy.count(/range: /));
    using _ = changed(requestLimits, { stallMilliseconds: 500 });
    proxy.inject(/^GET/, { afterBytes: 0, stalls: true }, { afterBytes: 9000, stalls: true });
    assertSameBytes(await whole(object, { offset: 3, bytes: 50_000 }), DATA.subarray(3, 50_003));
  });

  await test.step("two versions of an object are never joined", async () => {
    const location = `${root}/replaced`;
    await put(location, DATA);
    proxy.onRequest = async (head) => {
      if (/if-match/.test(head)) await put(location, DATA.toReversed());
      else if (/^GET/.test(head)) return { afterBytes: 100_000 };
      return undefined;
    };
    await assert.rejects(whole(location), /replaced: the object was replaced/);
  });

  await test.step("retries are bounded, and only for what may pass", async () => {
    proxy.inject(/./, ...Array(99).fill({ status: 503 }));
    await assert.rejects(list(root), {
      code: "STORE_UNAVAILABLE",
      message: /s3:\/\/bucket: .* 503/,
    });
    assert.equal(proxy.requests.length, 7);
    proxy.inject(/./, { status: 307, headers: [`location: ${proxy.endpoint}/elsewhere`] });
    await assert.rejects(whole(object), { code: "STORE_REFUSED" });
    assert.equal(proxy.requests.length, 1);
    proxy.inject(/./, { status: 200, body: "<html/>" }, { status: 200, body: "<html/>" });
    await assert.rejects(list(root), /expected a listing/);
    await assert.rejects(whole(object), /expected an ETag/);
    await assert.rejects(stat("s3://nowhere/key"), /NoSuchBucket/);
  });

  await test.step("a session's keys work, and no error shows a secret", async () => {
    const client = new AwsClient({
      accessKeyId: minio.accessKey,
      secretAccessKey: minio.secretKey,
      service: "sts",
      region: "eu-north-1",
    });
    const reply = await (await client.fetch(minio.endpoint, {
      headers: { "content-type": "application/x-www-form-urlencoded" },
      body: "Action=AssumeRole&Version=2011-06-15",
    })).text();
    const [id, secret, token] = ["AccessKeyId", "SecretAccessKey", "SessionToken"]
      .map((name) => new RegExp(`<${name}>(.*?)<`).exec(reply)![1]);
    const refuses = (work: Promise<unknown>, expected: RegExp) =>
      assert.rejects(work, (error) => {
        assert.match(inspect(error), expected);
        return !inspect(error).includes(secret) && !inspect(error).includes(token.slice(-30));
      });
    try {
      Deno.env.set("AWS_ACCESS_KEY_ID", id);
      Deno.env.set("AWS_SECRET_ACCESS_KEY", secret);
      Deno.env.set("AWS_SESSION_TOKEN", token);
      assertSameBytes(await whole(object), DATA);
      const body = `<Error><Code>ExpiredToken</Code><Message>${token} ${secret}</Message></Error>`;
      proxy.inject(/./, { status: 400, body });
      await refuses(whole(object), /ExpiredToken: \*\*\* \*\*\*[^]*Renew/);
      Deno.env.set("AWS_SECRET_ACCESS_KEY", `${secret}x`);
      await refuses(stat(object), /SignatureDoesNotMatch[^]*Check AWS_ACCESS_KEY_ID/);
    } finally {
      Deno.env.set("AWS_ACCESS_KEY_ID", minio.accessKey);
      Deno.env.set("AWS_SECRET_ACCESS_KEY", minio.secretKey);
      Deno.env.delete("AWS_SESSION_TOKEN");
    }
  });

  await test.step("an object is written whole or not at all, under its condition", async () => {
    using _ = changed(uploadLimits, { partBytes: 5 * MEGABYTE });
    for (const chunks of [[DATA], Array<Uint8Array>(10).fill(DATA)]) {
      const location = `${root}/written/${chunks.length}`;
      const failing = function* () {
        yield* chunks;
        throw new Error("no more");
      };
      proxy.inject(/./);
      await assert.rejects(put(location, failing()), /no more/);
      assert.equal(proxy.count(/^DELETE.*uploadId/), proxy.count(/^POST.*uploads/));
      assert.equal(await stat(location), undefined);
      // The reply is lost after the store has done the work.
      proxy.inject(/if-none-match/, { afterBytes: 1 });
      assert.equal(await put(location, chunks, { ifAbsent: true }), true);
      assert.equal(proxy.count(/if-none-match/), 2);
      assert.equal(await put(location, [...chunks, DATA], { ifAbsent: true }), false);
      assertSameBytes(await whole(location), concat(chunks));
      const ifMatch = (await stat(location))!.etag;
      assert.equal(await put(location, encode("second"), { ifMatch }), true);
      assert.equal(await put(location, encode("third"), { ifMatch }), false);
      await remove(location);
      await remove(location);
      assert.equal(await stat(location), undefined);
    }
  });

  await test.step("downloads run ahead within their budget, and a fault waits its turn", async () => {
    proxy.inject(/./);
    await put(`${root}/large`, Array(12).fill(DATA));
    const series = [object, `${root}/large`, `${root}/missing`].map((path) => ({ path }));
    using prefetcher = new Prefetcher(2 * MEGABYTE);
    assertSameBytes(concat(await Array.fromAsync(prefetcher.read(series))), DATA);
    await until("a full budget", () => prefetcher.heldBytes >= 2 * MEGABYTE);
    let bytes = 0;
    for await (const chunk of prefetcher.read(series.slice(1))) {
      // The budget, and the reserve of the object that is being read.
      assert(prefetcher.heldBytes < 4 * MEGABYTE);
      bytes += chunk.length;
    }
    assert.equal(bytes, 12 * MEGABYTE);
    await assert.rejects(prefetcher.read(series.slice(2)).next(), /missing: no such object/);
    assert.equal(proxy.count(/^GET/), 3);
  });
});

Deno.test("S3 over TLS trusts AWS_CA_BUNDLE, and no unknown authority", async () => {
  using scratch = new Scratch();
  await using minio = await Minio.start({ certificates: await certificatesIn(scratch.folder()) });
  await put(`${minio.root}/object`, DATA);
  assertSameBytes(await whole(`${minio.root}/object`), DATA);
  Deno.env.delete("AWS_CA_BUNDLE");
  await assert.rejects(list(minio.root), { code: "STORE_SETTINGS", remedy: /AWS_CA_BUNDLE/ });
});

// Settings and URLs, as values. Nothing here makes a request.

import assert from "node:assert/strict";
import { inspect } from "node:util";
import { parseAddress, urlOf } from "../../src/store/s3/address.ts";
import { readSettings } from "../../src/store/s3/settings.ts";
import { Scratch } from "../support/fixtures.ts";

const KEYS = { AWS_ACCESS_KEY_ID: "id", AWS_SECRET_ACCESS_KEY: "hush" };
const settingsOf = (variables: Record<string, string>) => readSettings((name) => variables[name]);

Deno.test("the bucket goes in the host name or in the path, as users expect", () => {
  const endpoint = { AWS_ENDPOINT_URL: "http://store.test:9000/s3/" };
  const cases: [string, Record<string, string>, string][] = [
    ["s3://wal/a b+c", {}, "https://wal.s3.us-east-1.amazonaws.com/a%20b%2Bc"],
    ["s3://a.b/k", { AWS_REGION: "eu-west-1" }, "https://s3.eu-west-1.amazonaws.com/a.b/k"],
    [
      "s3://wal",
      { AWS_DEFAULT_REGION: "cn-north-1" },
      "https://wal.s3.cn-north-1.amazonaws.com.cn/",
    ],
    ["s3://wal/k?#", endpoint, "http://store.test:9000/s3/wal/k%3F%23"],
    ["s3://wal/k", { ...endpoint, AWS_ENDPOINT_URL_S3: "https://s.test" }, "https://s.test/wal/k"],
    [
      "s3://wal/k",
      { AWS_ENDPOINT: "https://s.test", AWS_S3_FORCE_PATH_STYLE: "false" },
      "https://wal.s.test/k",
    ],
  ];
  for (const [location, variables, url] of cases) {
    assert.equal(urlOf(parseAddress(location), {}, settingsOf({ ...KEYS, ...variables })), url);
  }
});

Deno.test("profiles are read, and variables win over them", () => {
  using scratch = new Scratch();
  const encode = (text: string) => new TextEncoder().encode(text);
  const HOME = scratch.folder({
    ".aws/credentials": encode(
      "[default]\naws_access_key_id = first\naws_secret_access_key = s\n# a comment\n" +
        "[db.prod]\naws_access_key_id=second\naws_secret_access_key=a/b+c\naws_session_token=t==\n",
    ),
    ".aws/config": encode(
      "[profile db.prod]\nregion = eu-north-1\ns3 =\n  addressing_style = path\n" +
        "[profile admin]\nrole_arn = arn:x\nsource_profile = default\n",
    ),
  });
  assert.equal(settingsOf({ HOME, AWS_ACCESS_KEY_ID: "" }).credentials.accessKeyId, "first");
  const { credentials, region, isPathStyle } = settingsOf({ HOME, AWS_PROFILE: "db.prod" });
  assert.deepEqual(
    [credentials.secretAccessKey.reveal(), credentials.sessionToken?.reveal(), region, isPathStyle],
    ["a/b+c", "t==", "eu-north-1", true],
  );
  const mixed = settingsOf({ HOME, AWS_PROFILE: "db.prod", ...KEYS });
  assert.deepEqual([mixed.credentials.accessKeyId, mixed.credentials.sessionToken], [
    "id",
    undefined,
  ]);
  assert.doesNotMatch(inspect(mixed, { depth: 9 }) + JSON.stringify(mixed), /hush/);
  assert.throws(() => settingsOf({ HOME, AWS_PROFILE: "nobody" }), /profile "nobody"/);
  assert.throws(() => settingsOf({ HOME, AWS_PROFILE: "admin" }), /names a role/);
});

Deno.test("bad settings say what to do, and show no secret", () => {
  const cases: [() => unknown, RegExp][] = [
    [() => settingsOf({}), /found none[^]*Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY/],
    [() => settingsOf({ AWS_SECRET_ACCESS_KEY: "hush" }), /no access key/],
    [() => settingsOf({ ...KEYS, AWS_SESSION_TOKEN: "hush\nhush" }), /ASCII in AWS_SESSION_TOKEN/],
    [() => settingsOf({ ...KEYS, AWS_REGION: "a.test/" }), /Correct AWS_REGION/],
    [() => settingsOf({ ...KEYS, AWS_ENDPOINT_URL: "http://me:hush@s.test" }), /no user/],
    [() => settingsOf({ ...KEYS, AWS_ENDPOINT_URL: "s.test:9000" }), /https:\/\//],
    [() => parseAddress("s3://me:hush@wal/k"), /s3:\/\/BUCKET/],
    [() => parseAddress("s3://wal/a/../b"), /no \. or \.\./],
  ];
  for (const [attempt, expected] of cases) {
    assert.throws(attempt, (error) => {
      assert.match(inspect(error), expected);
      assert.doesNotMatch(inspect(error), /hush/);
      return true;
    });
  }
});

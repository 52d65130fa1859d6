import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { sign } from "node:crypto";
import { BitString, fromBER } from "npm:asn1js@4.1.0";
import { parseCertificate } from "../../src/pg/x509.ts";
import { run } from "../../tools/process.ts";
import { newestMajor } from "../support/majors.ts";
import { fakeServer } from "./fake_server.ts";
import {
  agreesWithPsql,
  AUTHORITY,
  createTlsCluster,
  installCertificate,
  makeCertificate,
  open,
  refuses,
  reload,
  SECRET,
  setHba,
  writePrivate,
} from "./support.ts";

const SSL = "SELECT ssl, version, client_dn FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
const MODES = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];

Deno.test("TLS settings have the outcome that they have in psql", async (t) => {
  await using cluster = await createTlsCluster(newestMajor);
  const { folder } = cluster;
  const openssl = (words: string) => run("openssl", words.split(" "), { cwd: folder });
  await cluster.sql(`CREATE ROLE encrypted LOGIN; CREATE ROLE plain LOGIN; CREATE ROLE holder LOGIN;
    CREATE ROLE alice LOGIN PASSWORD '${SECRET}'`);
  await setHba(cluster, [
    "host all postgres 127.0.0.1/32 trust",
    "host all alice 127.0.0.1/32 scram-sha-256",
    "hostssl all encrypted 127.0.0.1/32 trust",
    "hostnossl all plain 127.0.0.1/32 trust",
    "hostssl all holder 127.0.0.1/32 cert",
  ]);
  // The impostor has the real authority's name, so only a look at signatures tells them apart.
  await makeCertificate(folder, "impostor", { subject: "ca", extensions: AUTHORITY });
  const base =
    `host=localhost hostaddr=127.0.0.1 port=${cluster.port} dbname=postgres user=postgres`;
  const root = `sslrootcert=${folder}/ca.crt`;
  const full = `sslmode=verify-full ${root}`;
  const outcome = (extra: string, env = {}) =>
    agreesWithPsql(cluster, SSL, `${base} ${extra}`, { HOME: folder, ...env });
  const check = async (expected: RegExp, extra: string, env = {}) =>
    assert.match(await outcome(extra, env), expected, extra);
  /** One letter for each sslmode: t for TLS, f for none, r for refused. */
  const acrossModes = async (extra: string) =>
    (await Promise.all(MODES.map((mode) => outcome(`${extra} sslmode=${mode}`))))
      .map((result) => result[0]).join("");
  const serve = async (...chain: string[]) => {
    installCertificate(cluster, ...chain);
    await reload(cluster);
  };

  await t.step("each sslmode, with each root file and each kind of pg_hba.conf line", async () => {
    const impostor = `sslrootcert=${folder}/impostor.crt`;
    assert.equal(await acrossModes(""), "ffttrr");
    assert.equal(await acrossModes(root), "fftttt");
    assert.equal(await acrossModes(impostor), "fffrrr");
    assert.equal(await acrossModes(`${root} host=other.test`), "fftttr");
    assert.equal(await acrossModes("user=encrypted"), "rtttrr");
    assert.equal(await acrossModes(`user=encrypted ${impostor}`), "rrrrrr");
    assert.equal(await acrossModes(`user=plain ${root}`), "fffrrr");
  });

  await t.step("names, default files, system roots and versions", async () => {
    for (const host of ["127.0.0.1", "A.DB.test"]) await check(/^t/, `${full} host=${host}`);
    for (const host of ["a.b.db.test", "db.test", "server", "127.0.0.2", "''"]) {
      await check(/^r/, `${full} host=${host}`);
    }
    await check(/^t/, "", { PGSSLMODE: "verify-ca", PGSSLROOTCERT: `${folder}/ca.crt` });
    writePrivate(
      `${folder}/home/.postgresql/root.crt`,
      Deno.readFileSync(`${folder}/impostor.crt`),
    );
    await check(/^r/, "sslmode=require", { HOME: `${folder}/home` });
    await check(/^r/, `sslmode=require sslrootcert=${folder}/ca.key`);
    await check(/^t/, "sslrootcert=system", { SSL_CERT_FILE: `${folder}/ca.crt` });
    await check(/^r/, "sslrootcert=system sslmode=require", { SSL_CERT_FILE: `${folder}/ca.crt` });
    await check(/^r/, "sslrootcert=system");
    await check(/TLSv1.2/, `${full} ssl_max_protocol_version=tlsv1.2`);
    await check(/TLSv1.3/, `${full} ssl_min_protocol_version=TLSv1.3 sslsni=0`);
    await check(/^t/, `${full} sslnegotiation=direct`);
    await check(/^r/, "sslnegotiation=direct");
  });

  await t.step("channel binding", async () => {
    const alice = `user=alice password=${SECRET}`;
    assert.equal(await acrossModes(`${alice} ${root} channel_binding=require`), "rrtttt");
    await check(/^t/, `${alice} channel_binding=disable`);
    await check(/^r/, `${full} channel_binding=require`);
  });

  await t.step("client certificates", async () => {
    await makeCertificate(folder, "holder", { issuer: "ca", rsa: true });
    await openssl(`pkey -in holder.key -aes256 -passout pass:${SECRET} -out locked.key`);
    await openssl("pkcs8 -topk8 -nocrypt -in holder.key -outform DER -out binary.key");
    writePrivate(`${folder}/shared.key`, Deno.readFileSync(`${folder}/holder.key`), 0o644);
    const holder = `${full} user=holder sslcert=${folder}/holder.crt sslkey=${folder}`;
    await check(/CN=holder/, `${holder}/holder.key`);
    await check(/CN=holder/, `${holder}/binary.key`);
    await check(/CN=holder/, `${holder}/locked.key sslpassword=${SECRET}`);
    await check(/^r/, `${holder}/locked.key sslpassword=${SECRET}x`);
    await check(/^r/, `${holder}/holder.key sslcertmode=disable`);
    for (const key of ["shared", "server", "absent"]) await check(/^r/, `${holder}/${key}.key`);
  });

  await t.step("revocation lists", async () => {
    writePrivate(`${folder}/index`, "");
    writePrivate(
      `${folder}/ca.cnf`,
      "[ca]\ndefault_ca=a\n[a]\ndatabase=index\ndefault_md=sha256\n",
    );
    const ca = (name: string, words: string) =>
      openssl(`ca -config ca.cnf -cert ${name}.crt -keyfile ${name}.key ${words}`);
    await ca("ca", "-gencrl -crldays 36500 -out empty.crl");
    // From here on the lists are of version 2, and longer than the parser's default limit.
    const others = Array.from(
      { length: 2500 },
      (_, at) => `R\t300101000000Z\t200101000000Z,superseded\t${1000 + at}\tunknown\t/CN=${at}\n`,
    );
    writePrivate(`${folder}/index`, others.join(""));
    await ca("ca", "-revoke holder.crt");
    await ca("ca", "-gencrl -crldays 1 -out good.crl");
    await ca(
      "ca",
      "-gencrl -crl_lastupdate 200101000000Z -crl_nextupdate 200102000000Z -out stale.crl",
    );
    await ca("impostor", "-gencrl -crldays 1 -out forged.crl");
    await ca("ca", "-revoke server.crt");
    await ca("ca", "-gencrl -crldays 1 -out revoked.crl");
    for (const list of ["good", "revoked"]) {
      // openssl always writes nextUpdate, which a list may lack.
      const { result } = fromBER((await openssl(`crl -in ${list}.crl -outform DER`)).bytes, {
        maxNodes: 1e6,
      });
      const parts = result.valueBlock.value;
      parts[0].valueBlock.value.splice(4, 1);
      const key = Deno.readTextFileSync(`${folder}/ca.key`);
      parts[2] = new BitString({ valueHex: sign("sha256", Buffer.from(parts[0].toBER()), key) });
      writePrivate(`${folder}/list.der`, new Uint8Array(result.toBER()));
      await openssl(`crl -in list.der -inform DER -out ${list}-endless.crl`);
    }
    const goodLists = ["empty", "good", "good-endless"];
    for (const list of [...goodLists, "stale", "forged", "revoked", "revoked-endless"]) {
      const expected = goodLists.includes(list) ? /^t/ : /^r/;
      await check(expected, `${full} sslcrl=${folder}/${list}.crl`);
      writePrivate(`${folder}/${list}/list.crl`, Deno.readFileSync(`${folder}/${list}.crl`));
      await openssl(`rehash ${list}`);
      await check(expected, `${full} sslcrldir=${folder}/${list}`);
    }
    await check(/^t/, `${full} sslcrl=${folder}/absent.crl`);
  });

  await t.step("other server certificates", async () => {
    const subject = "localhost";
    await makeCertificate(folder, "self", { subject, extensions: AUTHORITY, rsa: true });
    await serve("self");
    assert.equal(await acrossModes(`sslrootcert=${folder}/self.crt`), "fftttt");
    assert.equal(await acrossModes(root), "fffrrr");

    await makeCertificate(folder, "expired", { subject, issuer: "ca", days: -1 });
    await serve("expired");
    await check(/^r/, full);
    await check(/^t/, "sslmode=require");

    await makeCertificate(folder, "middle", { issuer: "ca", extensions: AUTHORITY });
    await makeCertificate(folder, "leaf", { subject, issuer: "middle" });
    await serve("leaf", "middle");
    await check(/^t/, full);
    await check(/^r/, `${full} sslrootcert=${folder}/middle.crt`);

    await makeCertificate(folder, "rsa", { extensions: AUTHORITY, rsa: true });
    await openssl("req -new -key leaf.key -subj /CN=localhost -out leaf.csr");
    for (const padding of ["pkcs1", "pss -sigopt rsa_pss_saltlen:digest"]) {
      await openssl(
        "x509 -req -in leaf.csr -CA rsa.crt -CAkey rsa.key -extfile leaf.ext -out leaf.crt " +
          `-sha384 -sigopt rsa_padding_mode:${padding}`,
      );
      await serve("leaf");
      await check(/^t/, `${full} sslrootcert=${folder}/rsa.crt`);
    }

    await makeCertificate(folder, "upstart", { subject, issuer: "holder" });
    await serve("upstart", "holder");
    await check(/^r/, full);
  });

  await t.step("a version 1 certificate encrypts, but is never taken as proof", async () => {
    await openssl("req -new -key server.key -subj /CN=localhost -out old.csr");
    await openssl("x509 -req -in old.csr -CA ca.crt -CAkey ca.key -out old.crt");
    Deno.copyFileSync(`${folder}/server.key`, `${folder}/old.key`);
    await serve("old");
    await check(/^t/, "sslmode=require");
    await check(/^r/, `${full} sslrootcert=${folder}/impostor.crt`);
    // OpenSSL 3.2 and later write version 3 even here.
    if ((await openssl("x509 -in old.crt -noout -text")).stdout.includes("Version: 3")) {
      await check(/^t/, full);
    } else await refuses(open(`${base} ${full}`), "UNSUPPORTED_RUNTIME", /version 1/);
  });

  await t.step("a certificate is refused unless its unsigned part is exact DER", async () => {
    const der = Buffer.from((await openssl("x509 -in server.crt -outform DER")).bytes);
    const { commonName, body, signature } = parseCertificate(der);
    assert.equal(commonName, "server");
    const flipped = (at) => der.map((byte, index) => index === at ? byte ^ 1 : byte);
    const variants = {
      "a trailing byte": Buffer.concat([der, Buffer.of(0)]),
      "a padded length": Buffer.concat([Buffer.of(0x30, 0x83, 0), der.subarray(2)]),
      "no length": Buffer.concat([Buffer.of(0x30, 0x80), der.subarray(4), Buffer.of(0, 0)]),
      "another algorithm": flipped(4 + body.byteLength + 11),
      "unused bits": flipped(der.length - signature.byteLength - 1),
    };
    for (const [name, bytes] of Object.entries(variants)) {
      assert.throws(() => parseCertificate(bytes), /not in DER/, name);
    }
  });

  await t.step("faults name their cause", async () => {
    await serve("server");
    await refuses(open(`${base} ${full} host=other`), "SOURCE_TLS", /"other", found localhost/);
    await refuses(open(`${base} sslmode=verify-ca`), "SOURCE_TLS", /root.crt does not exist/);
    await refuses(open(`${base} ${full} sslcrl=${folder}/revoked.crl`), "SOURCE_TLS", /revoked/);
    const impostor = `${base} sslrootcert=${folder}/impostor.crt`;
    await refuses(open(`${impostor} user=encrypted`), "SOURCE_TLS", /not trusted.*pg_hba/s);
    const codes: string[] = [];
    await using _ = await open(impostor, { onWarning: ({ code }) => codes.push(code) });
    assert.deepEqual(codes, ["SOURCE_NOT_ENCRYPTED"]);
  });

  await t.step("a server without TLS", async () => {
    cluster.configure({ ssl: "off" });
    await reload(cluster);
    assert.equal(await acrossModes(root), "fffrrr");
  });
});

Deno.test("sslsni decides whether the host's name is sent in the clear", async () => {
  for (const sslsni of [0, 1]) {
    await using server = fakeServer([Buffer.from("S"), Buffer.from("not TLS")], "hang up");
    const conninfo = `${server.conninfo} sslmode=require host=named.test hostaddr=127.0.0.1`;
    await refuses(open(`${conninfo} sslsni=${sslsni}`), "SOURCE_TLS", /handshake failed/);
    assert.equal(server.received[1].includes("named.test"), sslsni === 1);
    assert.ok(!server.received[1].includes("localhost"));
  }
});

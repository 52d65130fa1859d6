// What a state remembers of a configuration file, from one run to the next.

import assert from "node:assert/strict";
import { RememberedOptions } from "../../cli/remembered_options.ts";
import { Cluster } from "../../tools/postgres/cluster.ts";
import { walsieve } from "../support/cli.ts";
import { holdsText, Scratch } from "../support/fixtures.ts";
import { testOnOneMajor } from "../support/majors.ts";
import { flagsOf } from "./support.ts";

testOnOneMajor(
  1,
  "a stream keeps its file's options until the file drops them",
  async (major, test) => {
    await using cluster = await Cluster.create(major);
    using scratch = new Scratch();
    const [config, state, lines] = ["w.toml", "state", "out.tsv"].map((name) =>
      `${scratch.root}/${name}`
    );
    const head =
      `source = "${cluster.conninfo()} password=hunter2"\nstate = "state"\nfile = "out.tsv"\n`;
    await cluster.sql("CREATE TABLE person (id int PRIMARY KEY, ssn text)");

    await test.step("an exclusion outlasts a forgotten --config, and ends with its key", async () => {
      const stream = async (id: number, ...args: string[]) => {
        await cluster.sql(`INSERT INTO person VALUES (${id}, 'ssn-${id}')`);
        const { code, stderr } = await walsieve(["stream", "--endpos", "now", ...args]);
        assert.equal(code, 0, stderr);
        assert.doesNotMatch(stderr, /hunter2/);
        return stderr;
      };
      Deno.writeTextFileSync(config, `${head}exclude-column = "person.ssn"`);
      await stream(1, "--config", config);
      const log = await stream(2, "--source", cluster.conninfo(), "--state", state);
      assert.match(log, /The state remembers .*--exclude-column person.ssn/);
      Deno.writeTextFileSync(config, head);
      assert.match(await stream(3, "--config", config), /Unset --exclude-column person.ssn/);
      assert.match(Deno.readTextFileSync(lines), /^.*\tid\t2\n.*\tid\t3\tssn\tssn-3\n$/);
      for (const { name, isFile } of Deno.readDirSync(state)) {
        assert(!isFile || !holdsText(Deno.readFileSync(`${state}/${name}`), "hunter2"), name);
      }
    });

    await test.step("only the file that gave an option takes it away", async () => {
      const run = async (file: string | undefined, text: string, ...args: string[]) => {
        if (file) Deno.writeTextFileSync(file, head + text);
        const given = await flagsOf([...file ? ["--config", file] : ["--state", state], ...args]);
        const remembered = new RememberedOptions(given);
        await remembered.save(state);
        const { rawEncoding, asText, option, tables } = remembered.flags;
        return JSON.stringify([rawEncoding, asText, option, tables]);
      };
      const text = "as-text = 'a.b'\n[option]\nnull = '-'\n[tables.a]\nname = 'b'";
      const all = '[true,["a.b"],["null=-"],{"a":{"name":"b"}}]';
      assert.equal(await run(config, text, "--raw-encoding"), all);
      assert.equal(await run(undefined, ""), all);
      assert.equal(await run(`${scratch.root}/other.toml`, ""), all);
      assert.equal(await run(config, text.replace("'b'", "'c'")), all.replace('"b"}', '"c"}'));
      // A flag is remembered, but the file outranks the state.
      assert.match(await run(config, text, "--as-text", "c.d"), /\["c.d"\]/);
      assert.equal(await run(config, text), all);
      assert.equal(await run(undefined, "", "--unset", "rules"), '[true,["a.b"],["null=-"],null]');
      assert.equal(await run(config, text), all);
      assert.equal(await run(config, ""), "[true,null,[],null]");
      await run(undefined, "", "--as-text", "c.d");
      assert.equal(await run(config, "raw-encoding = false\nas-text = []"), "[null,null,[],null]");
    });

    await test.step("status and drop find the state by the file", async () => {
      const status = await walsieve(["status", "--config", config]);
      assert.match(status.stdout, /stream, stopped/, status.stderr);
      assert.equal((await walsieve(["drop", "--config", config])).code, 0);
      assert.equal(await cluster.sql("SELECT count(*) FROM pg_replication_slots"), "0");
      Deno.writeTextFileSync(config, "memory = 1");
      const { code, stderr } = await walsieve(["status", "--config", config]);
      assert.match(
        stderr,
        /required option '--state <dir>' not specified, and .*w.toml has no state/,
      );
      assert.equal(code, 2);
    });
  },
);

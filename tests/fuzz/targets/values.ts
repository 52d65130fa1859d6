// Every codec of src/values, on damaged values of its own type and on those of others. It gets
// bytes that refuse to be read outside the value, and then real bytes with differing surroundings.

import assert from "node:assert/strict";
import { ByteWriter } from "../../../src/base/byte_writer.ts";
import { transcoderFor } from "../../../src/values/encoding.ts";
import { type Printer, printerFor } from "../../../src/values/printer.ts";
import { viewOf } from "../../../src/base/bytes.ts";
import { latin1, print } from "../../values/stored_values.ts";
import { fixture } from "../corpus.ts";
import type { Prepare } from "../harness.ts";
import { mutated } from "../mutate.ts";
import { attempt, outcomeOf } from "../outcome.ts";
import { VALUES } from "../rows.ts";

/** With nothing round the value, a DataView throws at any read outside it. */
function printAlone(printer: Printer, payload: Uint8Array) {
  const out = new ByteWriter(1);
  printer.print(payload, viewOf(payload), 0, payload.length, out);
  return out.written();
}

export default (() => {
  const columns = Array.from(VALUES, ([name, values]) => ({
    name,
    payloads: values.map(({ payload }) => payload),
    printer: printerFor(values[0].column.type!, { major: 18, encoding: 6 }),
  }));
  for (const line of new TextDecoder().decode(fixture("texts.jsonl")).trim().split("\n")) {
    const [name, texts] = JSON.parse(line);
    const { payloads = [], printer } = columns.find((column) =>
      column.name.startsWith(`${name} `)
    ) ?? {};
    const ours = payloads.map((payload) => new TextDecoder().decode(print(printer!, payload)));
    assert.deepEqual(new Set(ours), new Set(texts), name);
  }
  const transcoders = [1, 2, 3, 8, 24, 32].map((encoding) => transcoderFor(encoding)!);
  return (random) => {
    const { name, printer, payloads } = random.pick(columns);
    const payload = mutated(
      random.pick(random.chance(90) ? payloads : random.pick(columns).payloads),
      random,
    );
    const results = [
      attempt(() => latin1(printAlone(printer, payload))),
      ...[0x00, 0x01, 0xff].map((filler) => attempt(() => latin1(print(printer, payload, filler)))),
    ];
    const label = `${name}: ${payload.toHex().slice(0, 400)}`;
    const texts = results.map((result) => typeof result === "string" ? result : undefined);
    assert.equal(new Set(texts).size, 1, label);
    if (printer.plain) assert.doesNotMatch(texts[0] ?? "", /[^ -~]|["'\\]/, label);

    const transcode = random.pick(transcoders);
    const converter: Printer = {
      plain: false,
      print: (bytes, _view, start, end, out) => transcode(bytes, start, end, out),
    };
    const [first, second] = [0x00, 0xb0].map((filler) =>
      attempt(() =>
        new TextDecoder("utf-8", { fatal: true }).decode(print(converter, payload, filler))
      )
    );
    assert.equal(`${first}`, `${second}`, label);
    return outcomeOf(results[0]);
  };
}) satisfies Prepare;

// A segment of the usual size holds many batches, and a fault can lie in any of them.

import assert from "node:assert/strict";
import { flipBit } from "../support/compression.ts";
import { assertSameBytes, MEGABYTE, Scratch } from "../support/fixtures.ts";
import { faultOf, runFilter } from "../support/sieve.ts";
import { WalBuilder } from "../support/wal_builder.ts";
import { splitSegments } from "../support/wal_format.ts";

const segmentBytes = 16 * MEGABYTE;

Deno.test("A long run gives the same bytes, and nothing from a bad record on", async () => {
  using scratch = new Scratch();
  const builder = new WalBuilder({ segmentBytes }).fillTo(segmentBytes + 4 * MEGABYTE + 800, 700);
  for (let count = 0; count < 7; count++) builder.switch();
  const { wal, expected, records } = builder;
  const source = splitSegments(wal);
  const folder = scratch.folder(source);
  assertSameBytes((await runFilter([folder])).output, expected);
  const [[name, bytes]] = Object.entries(source);
  for (const { lsn } of [records[0], records[5000], records[5001], records[20_011]]) {
    const offset = Number(lsn) % segmentBytes;
    for (const isOvertaken of [false, true]) {
      Deno.writeFileSync(`${folder}/${name}`, flipBit(bytes, (offset + 4) * 8));
      const output = new Uint8Array(segmentBytes);
      let size = 0;
      const write = (part: Uint8Array) => {
        output.set(part, size);
        size += part.length;
        if (isOvertaken && size === offset) Deno.writeFileSync(`${folder}/${name}`, bytes);
      };
      const running = runFilter([folder], { write });
      if (isOvertaken && lsn !== records[0].lsn) {
        assert.deepEqual([(await running).warnings, size], [["WAL_STILL_WRITTEN"], segmentBytes]);
        assertSameBytes(output, expected.slice(0, segmentBytes).fill(0, offset));
      } else {
        const { position } = await faultOf(running, "WAL_BAD_CRC");
        assert.deepEqual(position, { file: `${folder}/${name}`, offset, lsn });
        assert(size <= offset);
        assertSameBytes(output.subarray(0, size), expected.subarray(0, size));
      }
    }
  }
});

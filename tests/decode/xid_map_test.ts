import assert from "node:assert/strict";
import { XidMap } from "../../src/decode/xid_map.ts";
import { Random } from "../support/random.ts";

Deno.test("an XidMap agrees with a Map while xids contend for its slots", () => {
  const xids = [0, 5, 1024, 1029, 2053, 2 ** 31 + 5, 2 ** 32 - 1019];
  const [map, model] = [new XidMap<number>(), new Map<number, number>()];
  const random = new Random();
  for (let step = 0; step < 2000; step++) {
    const xid = random.pick(xids);
    if (model.delete(xid)) map.delete(xid);
    else {
      map.add(xid, step);
      model.set(xid, step);
    }
    assert.deepEqual(xids.map((each) => map.get(each)), xids.map((each) => model.get(each)));
    assert.deepEqual(map.keys().sort(), [...model.keys()].sort());
  }
});

import assert from "node:assert/strict";
import { explainBlanks, restoreCommands } from "../../src/recover/restore_advice.ts";

Deno.test("A suggested restore has what is known, quoted for a shell", () => {
  const inputs = { archive: ["my wal"], options: ["--source", "host=db port=1"] };
  assert.deepEqual(restoreCommands(7, [{ name: "public.User", fate: "dropped" }], "12", inputs), [
    `walsieve restore 'my wal' --source 'host=db port=1' --backup BACKUP --dbname '"12"' ` +
    `--before-xid 7 --table 'public."User"' > dropped.sql`,
  ]);
  assert.match(explainBlanks(inputs)!, /^Replace BACKUP /);
  assert.match(explainBlanks({})!, /^Replace ARCHIVE .*, and BACKUP /);
  assert.equal(explainBlanks({ ...inputs, backup: "monday" }), undefined);
});

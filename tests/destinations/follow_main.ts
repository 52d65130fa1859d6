// A program that uses the library: it appends each change to a file as a deltaflood line, and then
// acknowledges. Its arguments are the source, the state and that file. It logs as the daemons do.

import { follow } from "../../mod.ts";

const [source, state, file] = Deno.args;
const log = (entry: object) => console.error(JSON.stringify(entry));

try {
  const options = { source, state, slot: "follow", initialLoad: true, onWarning: log };
  for await (const batch of follow({ ...options, onLog: (event) => log({ event }) })) {
    const lines = [...batch].map(({ table, transaction, action, row, old }) => {
      const fields = ["_table", table, "_xid", transaction.xid, "_action", action];
      return `${[...fields, ...[...row ?? old ?? []].flat()].join("\t")}\n`;
    });
    Deno.writeTextFileSync(file, lines.join(""), { append: true });
    await batch.ack();
  }
} catch ({ code, message }) {
  log({ code, message });
  Deno.exit(1);
}

// Whatever becomes of a value after an update has left it unchanged, the update is printed with it.

import { LARGE, RECLAIMS, SAME_TRANSACTION, VALUES } from "./cases.ts";
import { runCases, spreadFrom } from "./support.ts";

const test = spreadFrom(0);

test("An unchanged value is found wherever it is", (s, t) => runCases(s, t, [...VALUES, ...LARGE]));
test("A value outlasts what reclaims it on the source", (s, t) => runCases(s, t, RECLAIMS));
test("A transaction's own locks hold up no read", (s, t) => runCases(s, t, SAME_TRANSACTION));

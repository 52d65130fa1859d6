// A worker's entry. It is JavaScript so that one URL finds it in the sources and in the bundle.

import { serveRun } from "./reader_thread.ts";

serveRun(self);

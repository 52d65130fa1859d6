// The entry of a decompressing thread. It is JavaScript so that one URL finds it in the sources and
// in the executable's bundle.

import { ReadAheadService } from "./service.ts";

self.onmessage = ({ data: assignment }) => {
  const service = new ReadAheadService(assignment, (buffer) => self.postMessage(buffer));
  self.onmessage = ({ data: start }) => service.release(start);
  service.run();
};

// The entry of a decompressing thread. It is JavaScript so that one URL finds it in the sources and
// in the executable's bundle.

import { ReadAheadService } from "./service.ts";

self.onmessage = ({ data: order }) => {
  const service = new ReadAheadService(order, (parcel) => self.postMessage(parcel));
  self.onmessage = ({ data: start }) => service.takeBack(start);
  service.run();
};

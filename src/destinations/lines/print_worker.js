// The entry of the printing thread. It is JavaScript so that one URL finds it in the sources and in
// the executable's bundle.

import { printService } from "./print_service.ts";

self.onmessage = ({ data: setUp }) => {
  const answer = printService(setUp);
  self.onmessage = ({ data }) => self.postMessage(answer(data));
};

// The second thread of print_thread.ts. It answers each parcel once it has printed it.

import type { TableShape } from "../src/catalog/shape.ts";
import { Texts } from "../src/changes/change_batch.ts";
import { Unpacker } from "../src/changes/parcel.ts";
import type { TextOptions } from "../src/changes/row_text.ts";
import { WalsieveError, type Warning } from "../src/errors.ts";
import { BufferedOutput, type OutputCounts } from "../src/jobs/change_output.ts";
import { type FormatName, makeFormat } from "../src/sinks/formats.ts";
import type { FormatOptions } from "../src/sinks/options.ts";
import { OutputClosed, writeOutput } from "./stdio.ts";

/** The first message. */
export interface PrintSetUp extends TextOptions {
  readonly major: number;
  readonly format: FormatName;
  readonly options: FormatOptions;
}

export interface PrintRequest {
  readonly buffer: SharedArrayBuffer;
  readonly length: number;
  readonly shapes: readonly TableShape[];
  readonly isLast: boolean;
}

export interface PrintReply {
  readonly counts: OutputCounts;
  readonly warnings: readonly Warning[];
  readonly failure?: "closed" | Pick<WalsieveError, "code" | "message" | "remedy" | "position">;
}

/** Returns what answers each request. After a failure it prints nothing more. */
export function printService(setUp: PrintSetUp): (request: PrintRequest) => PrintReply {
  const warnings: Warning[] = [];
  const format = makeFormat(setUp.format, setUp.options, (warning) => warnings.push(warning));
  const output = new BufferedOutput(format, writeOutput);
  const unpacker = new Unpacker(new Texts(setUp.major, setUp));
  let failure: PrintReply["failure"];
  const attempt = (action: () => void): void => {
    try {
      action();
    } catch (error) {
      if (error instanceof OutputClosed) failure ??= "closed";
      else if (error instanceof WalsieveError) {
        const { code, message, remedy, position } = error;
        failure ??= { code, message, remedy, position };
      } else throw error;
    }
  };
  return ({ buffer, length, shapes, isLast }) => {
    if (!failure) {
      attempt(() => {
        for (const batch of unpacker.unpack(new Uint8Array(buffer, 0, length), shapes)) {
          output.add(batch);
        }
      });
      if (isLast || failure) attempt(() => output.flush());
    }
    return { counts: output.counts, warnings: warnings.splice(0), failure };
  };
}

// One client of the walsender: its start-up, its commands and the WAL that it is sent.

import { WalsieveError } from "../../base/errors.ts";
import { viewOf } from "../../base/bytes.ts";
import { formatLsn, type Lsn, minLsn, parseLsn } from "../../wal/lsn.ts";
import { PAGE_BYTES } from "../../wal/page.ts";
import { historyName, segmentName } from "../../wal/segment_name.ts";
import { CANCEL_REQUEST, type ClientWire, Hangup } from "./client_wire.ts";
import { currentTimeline, historyFile } from "./history.ts";
import * as messages from "./sender_messages.ts";
import { protocolViolation, Refusal, WAL_HEADER_BYTES } from "./sender_messages.ts";
import type { WalStore } from "./wal_store.ts";

/** Twice what PostgreSQL sends at a time. */
const CHUNK_BYTES = 256 * 1024;
/** A standby status update. Its last byte asks for a reply. */
const STATUS_BYTES = 34;
const APPLY_LSN_OFFSET = 17;
const START_REPLICATION =
  /^START_REPLICATION (?:SLOT \S+ )?(?:PHYSICAL )?([0-9A-F]+\/[0-9A-F]+)(?: TIMELINE (\d{1,10}))?$/i;

export class SenderSession {
  applicationName = "";
  /** The next byte to send, from the first START_REPLICATION on. */
  positionLsn: Lsn | undefined;
  /** Counted up by the walsender, and reset by every message. */
  silentTicks = 0;

  readonly #wire: ClientWire;
  readonly #store: WalStore;
  readonly #onApplied: (lsn: Lsn) => void;
  /** The keepalive that is due. There is only ever one, however slow the socket is. */
  #keepalive: { wantsReply: boolean } | undefined;
  #wake: (() => void) | undefined;
  #isClientDone = false;

  /** @param onApplied Gets the end of the WAL that the client says it has replayed, or 0. */
  constructor(wire: ClientWire, store: WalStore, onApplied: (lsn: Lsn) => void) {
    this.#wire = wire;
    this.#store = store;
    this.#onApplied = onApplied;
  }

  /** Serves the client until it leaves or breaks the protocol. It rejects only for a fault of ours. */
  async run(): Promise<void> {
    try {
      await this.#startUp();
      while (true) await this.#serveCommand();
    } catch (error) {
      if (error instanceof Hangup) return;
      const isOurs = !(error instanceof Refusal);
      const reason = error instanceof WalsieveError ? error.message : "internal error";
      const refusal = isOurs ? new Refusal("XX000", reason, true) : error;
      await this.#wire.send(messages.errorResponse(refusal)).catch(() => {});
      if (isOurs) throw error;
    } finally {
      this.close();
    }
  }

  /** Has the sender look at the store again. */
  wake(): void {
    this.#wake?.();
  }

  /** Sends a keepalive ahead of any further WAL, if the client is streaming. */
  ping(wantsReply: boolean): void {
    this.#keepalive = { wantsReply: wantsReply || this.#keepalive?.wantsReply === true };
    this.wake();
  }

  close(): void {
    this.#wire.close();
  }

  async #startUp(): Promise<void> {
    const { version, parameters: given } = await this.#wire.receiveStartUp();
    if (version === CANCEL_REQUEST) throw new Hangup("There is nothing to cancel");
    if (version >>> 16 !== 3) throw protocolViolation("protocol 3", `${version >>> 16}`);
    if (!/^(true|on|yes|1)$/i.test(given.replication ?? "")) {
      throw new Refusal("0A000", "this socket of walsieve serves only physical replication", true);
    }
    this.applicationName = given.application_name ?? "";
    const extensions = Object.keys(given).filter((name) => name.startsWith("_pq_."));
    const isNewer = (version & 0xffff) > 0 || extensions.length > 0;
    const parameters = {
      server_version: `${this.#store.cluster.major}.0 (walsieve)`,
      server_encoding: "UTF8",
      client_encoding: "UTF8",
      integer_datetimes: "on",
      standard_conforming_strings: "on",
    };
    await this.#wire.send(
      ...isNewer ? [messages.negotiateProtocol(extensions)] : [],
      messages.AUTHENTICATION_OK,
      ...Object.entries(parameters).map(([name, value]) => messages.parameterStatus(name, value)),
      messages.READY_FOR_QUERY,
    );
  }

  async #receive(): Promise<{ type: string; body: Uint8Array }> {
    const message = await this.#wire.receive();
    this.silentTicks = 0;
    if (message.type === "X") throw new Hangup("The client said goodbye");
    return message;
  }

  async #serveCommand(): Promise<void> {
    const { type, body } = await this.#receive();
    // The protocol has a server ignore late messages of a COPY that has ended.
    if ("dcf".includes(type)) return;
    if (type !== "Q") throw protocolViolation("a simple query", `message ${JSON.stringify(type)}`);
    const command = new TextDecoder().decode(body).replace(/[\s;\0]+/g, " ").trim();
    const reply = await this.#answer(command).catch((error) => {
      if (!(error instanceof Refusal) || error.isFatal) throw error;
      return [messages.errorResponse(error)];
    });
    await this.#wire.send(...reply, messages.READY_FOR_QUERY);
  }

  async #answer(command: string): Promise<Uint8Array[]> {
    const { cluster, history, sendableLsn } = this.#store;
    if (command === "") return [messages.EMPTY_QUERY];
    if (/^IDENTIFY_SYSTEM$/i.test(command)) {
      const row = messages.resultRow({
        systemid: `${cluster.systemId}`,
        timeline: `${currentTimeline(history)}`,
        xlogpos: formatLsn(sendableLsn),
        dbname: null,
      });
      return [row, messages.commandComplete("IDENTIFY_SYSTEM")];
    }
    const [, setting] = /^SHOW "?(\w+)"?$/i.exec(command) ?? [];
    if (setting) return [this.#show(setting.toLowerCase()), messages.commandComplete("SHOW")];
    const [, wanted] = /^TIMELINE_HISTORY (\d{1,10})$/i.exec(command) ?? [];
    if (wanted) {
      const filename = historyName(Number(wanted));
      const content = historyFile(history, Number(wanted));
      if (!content) throw new Refusal("58P01", `there is no history file ${filename}`);
      const row = messages.resultRow({ filename, content });
      return [row, messages.commandComplete("TIMELINE_HISTORY")];
    }
    const [, start = "", timeline] = START_REPLICATION.exec(command) ?? [];
    const lsn = parseLsn(start);
    if (lsn !== undefined) {
      return await this.#replicate(lsn, timeline ? Number(timeline) : currentTimeline(history));
    }
    throw new Refusal("0A000", `walsieve does not serve ${JSON.stringify(command.slice(0, 80))}`);
  }

  #show(name: string): Uint8Array {
    const value = new Map([
      ["wal_segment_size", `${this.#store.cluster.segmentBytes / 2 ** 20}MB`],
      ["data_directory_mode", "0700"],
      ["wal_sender_timeout", "1min"],
    ]).get(name);
    if (!value) throw new Refusal("42704", `unrecognized configuration parameter "${name}"`);
    return messages.resultRow({ [name]: value });
  }

  async #replicate(lsn: Lsn, timeline: number): Promise<Uint8Array[]> {
    const endLsn = this.#successorOf(timeline)?.fromLsn;
    if (endLsn !== undefined && lsn > endLsn) {
      throw new Refusal(
        "XX000",
        `requested starting point ${formatLsn(lsn)} on timeline ${timeline} is not in this ` +
          `server's history, which left that timeline at ${formatLsn(endLsn)}`,
      );
    }
    if (lsn !== endLsn) {
      this.#requireStored(lsn, timeline, false);
      this.positionLsn = lsn;
      await this.#wire.send(messages.COPY_BOTH);
      await this.#copy(timeline);
    }
    const next = this.#successorOf(timeline);
    const row = next && messages.resultRow({
      next_tli: `${next.timeline}`,
      next_tli_startpos: formatLsn(next.fromLsn),
    });
    const tags = ["START_STREAMING", "START_REPLICATION"].map(messages.commandComplete);
    return row ? [row, ...tags] : tags;
  }

  /** Runs both directions of the COPY until each side has sent CopyDone. */
  async #copy(timeline: number): Promise<void> {
    this.#isClientDone = false;
    this.#keepalive = undefined;
    const listening = this.#listen().finally(() => {
      this.#isClientDone = true;
      this.wake();
    });
    // The listener's fault is thrown only after sending has ended, or its report would split a message.
    listening.catch(() => {});
    const isTimelineOver = await this.#sendWal(timeline);
    if (isTimelineOver) await this.#wire.send(messages.COPY_DONE);
    await listening;
    if (!isTimelineOver) await this.#wire.send(messages.COPY_DONE);
  }

  /** Returns whether it stopped for the end of the timeline, rather than for the client. */
  async #sendWal(timeline: number): Promise<boolean> {
    const store = this.#store;
    const buffer = new Uint8Array(WAL_HEADER_BYTES + CHUNK_BYTES);
    const reader = store.reader();
    try {
      while (!this.#isClientDone) {
        const lsn = this.positionLsn!;
        const endLsn = this.#successorOf(timeline)?.fromLsn;
        if (endLsn !== undefined && lsn >= endLsn) return true;
        const walEnd = minLsn(store.sendableLsn, endLsn ?? store.sendableLsn);
        if (this.#keepalive) {
          const { wantsReply } = this.#keepalive;
          this.#keepalive = undefined;
          await this.#wire.send(messages.keepalive(walEnd, wantsReply));
        } else if (lsn < walEnd) {
          this.#requireStored(lsn, timeline, true);
          // A full chunk ends with a page, never with a page's header. See `WalStore.sendableLsn`.
          const most = Math.min(
            Number(walEnd - lsn),
            CHUNK_BYTES - Number(lsn % BigInt(PAGE_BYTES)),
          );
          const room = buffer.subarray(WAL_HEADER_BYTES, WAL_HEADER_BYTES + most);
          const count = reader.read(lsn, room);
          const whole = buffer.subarray(0, WAL_HEADER_BYTES + count);
          await this.#wire.send(messages.frameWal(whole, lsn, walEnd));
          this.positionLsn = lsn + BigInt(count);
        } else {
          await new Promise<void>((resolve) => this.#wake = resolve);
        }
      }
      return false;
    } finally {
      reader.close();
    }
  }

  async #listen(): Promise<void> {
    while (true) {
      const { type, body } = await this.#receive();
      if (type === "c") return;
      const kind = type === "d" ? String.fromCharCode(body[0]) : undefined;
      if (kind === "r" && body.length >= STATUS_BYTES) {
        if (body[STATUS_BYTES - 1]) this.ping(false);
        this.#onApplied(viewOf(body).getBigUint64(APPLY_LSN_OFFSET));
      } else if (kind !== "h") {
        // A standby sends hot standby feedback, `h`, once even when that is turned off.
        throw protocolViolation("a status update", `message ${JSON.stringify(kind ?? type)}`);
      }
    }
  }

  /** The history entry that follows a timeline, or undefined for the current timeline. */
  #successorOf(timeline: number): { timeline: number; fromLsn: Lsn } | undefined {
    const { timelines } = this.#store.history;
    const index = timelines.findIndex((entry) => entry.timeline === timeline);
    if (index >= 0) return timelines[index + 1];
    throw new Refusal("XX000", `requested timeline ${timeline} is not in this server's history`);
  }

  #requireStored(lsn: Lsn, timeline: number, isFatal: boolean): void {
    if (lsn >= this.#store.startLsn) return;
    const name = segmentName(timeline, lsn, this.#store.cluster.segmentBytes);
    throw new Refusal("58P01", `requested WAL segment ${name} has already been removed`, isFatal);
  }
}

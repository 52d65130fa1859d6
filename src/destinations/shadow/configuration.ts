// The shadow's whole configuration. Nothing of the source's is used, so its preload libraries, its
// archive_command and its paths stay away from this host.

import { UINT32, v } from "../../base/json.ts";
import { removeLeftovers } from "../../fs/pending_file.ts";
import { LIMIT_NAMES, type Limits } from "./limits.ts";
import { type Account, makeSharedFolder, publishForAccount } from "./ownership.ts";
import { PORT, type Sockets } from "./sockets.ts";
import { readStoredJson } from "./stored_json.ts";
import { SHADOW_APPLICATION } from "./walsender.ts";

export type ServerSettings = Readonly<Record<string, string | number>>;

export interface Configuration {
  /** The shadow's folder, as an absolute path. */
  readonly folder: string;
  readonly major: number;
  readonly segmentBytes: number;
  readonly sockets: Sockets;
  readonly limits: Limits;
  readonly account?: Account;
  /** Settings that are added to ours, or replace them. */
  readonly settings?: ServerSettings;
}

const STORED_LIMITS = v.object({
  format_version: v.literal(1),
  ...v.entriesFromList(LIMIT_NAMES, UINT32),
});

const HEADING = "# Written by walsieve at every start. Changes are lost.\n";

/** Replay stops when it meets more replication origins than there is room for. Each costs little. */
const MAX_ORIGINS = 1024;

export function configurationPath(folder: string): string {
  return `${folder}/config/postgresql.conf`;
}

/** Writes the files into a folder that the account can read from but not write to. */
export async function writeConfiguration(configuration: Configuration): Promise<void> {
  const { folder, account, limits } = configuration;
  await makeSharedFolder(`${folder}/config`, account);
  removeLeftovers(`${folder}/config`);
  const lines = Object.entries(settingsOf(configuration))
    .map(([name, value]) => `${name} = ${quoteSetting(`${value}`)}\n`);
  const files = {
    "limits.json": `${JSON.stringify({ format_version: 1, ...limits })}\n`,
    // Only the account can enter the socket's folder. No line allows replication from the shadow.
    "pg_hba.conf": `${HEADING}local all all trust\n`,
    "pg_ident.conf": HEADING,
    "postgresql.conf": HEADING + lines.join(""),
  };
  for (const [name, text] of Object.entries(files)) {
    await publishForAccount(`${folder}/config/${name}`, new TextEncoder().encode(text), account);
  }
}

/** The limits that were last written, if any were. */
export function readStoredLimits(folder: string): Limits | undefined {
  return readStoredJson(`${folder}/config/limits.json`, STORED_LIMITS);
}

function settingsOf(
  { folder, major, segmentBytes, sockets, limits, settings }: Configuration,
): ServerSettings {
  const segmentMegabytes = segmentBytes / 2 ** 20;
  const host = sockets.senderHost.replace(/['\\]/g, "\\$&");
  return {
    hba_file: `${folder}/config/pg_hba.conf`,
    ident_file: `${folder}/config/pg_ident.conf`,
    listen_addresses: "",
    port: PORT,
    unix_socket_directories: `"${sockets.shadowHost.replaceAll('"', '""')}"`,
    unix_socket_permissions: "0700",
    superuser_reserved_connections: 0,

    hot_standby: "on",
    primary_conninfo:
      `host='${host}' port=${PORT} user=walsieve application_name=${SHADOW_APPLICATION}`,
    // PostgreSQL hands this to a shell, so no path of the user's is in it.
    restore_command: "test -f ../archive/%f && cp ../archive/%f %p",
    recovery_target_timeline: "latest",
    // A server will not end recovery short of its target, so a promotion only restarts the shadow.
    recovery_target_lsn: "FFFFFFFF/FFFFFFFF",
    wal_retrieve_retry_interval: "100ms",
    wal_receiver_status_interval: "1s",
    allow_in_place_tablespaces: "on",
    // Replay waits for readers rather than cancel them.
    max_standby_streaming_delay: -1,
    max_standby_archive_delay: -1,
    hot_standby_feedback: "off",
    [major >= 18 ? "max_active_replication_origins" : "max_replication_slots"]: MAX_ORIGINS,

    // Segments are pruned from the archive once the shadow has them, so it must keep them safe.
    fsync: "on",
    // Every crash then passes through the supervisor, which can tell when they lead nowhere.
    restart_after_crash: "off",
    checkpoint_timeout: "30s",
    checkpoint_completion_target: 0.1,
    checkpoint_warning: 0,
    min_wal_size: `${2 * segmentMegabytes}MB`,
    max_wal_size: `${Math.max(64, 4 * segmentMegabytes)}MB`,
    wal_recycle: "off",
    wal_init_zero: "off",
    archive_mode: "off",

    shared_buffers: "32MB",
    huge_pages: "off",
    recovery_prefetch: "off",
    max_parallel_workers_per_gather: 0,
    jit: "off",
    shared_preload_libraries: "",
    // A login trigger may write, or read a user table, and would then refuse every session.
    ...major >= 17 ? { event_triggers: "off", allow_alter_system: "off" } : {},
    ...major >= 18 ? { io_method: "sync" } : {},

    // The supervisor reads the log, and relies on its language and its prefix.
    lc_messages: "C",
    log_line_prefix: "%m [%p] ",
    log_checkpoints: "off",
    log_recovery_conflict_waits: "on",
    ...settings,
    ...limits,
  };
}

function quoteSetting(value: string): string {
  return `'${value.replace(/['\\]/g, "$&$&").replaceAll("\n", "\\n")}'`;
}

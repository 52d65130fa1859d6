// `ALTER DATABASE SET` and `ALTER ROLE SET` reach the shadow with the catalogs, and outrank its own
// configuration. Some of those settings make a session there fail. Only start-up options outrank them.

type Overrides = Readonly<Record<string, string>>;

/**
 * The `options` of a start-up packet that undo those settings.
 *
 * @param isSuperuser Whether to add the options that the server refuses from any other role.
 * @param role The role to act as, if not the one that logs in.
 */
export function sessionOptions(major: number, isSuperuser: boolean, role = "none"): string {
  const overrides = { role, ...forAnyRole(major), ...isSuperuser ? forSuperusers(major) : {} };
  return Object.entries(overrides)
    .map(([name, value]) => `-c ${name}=${value.replace(/[\t-\r \\]/g, "\\$&")}`)
    .join(" ");
}

function forAnyRole(major: number): Overrides {
  return {
    // The source's libraries need not be on this host.
    local_preload_libraries: "",
    // A standby refuses every serializable transaction.
    default_transaction_isolation: "read committed",
    exit_on_error: "off",
    statement_timeout: "0",
    lock_timeout: "0",
    idle_session_timeout: "0",
    idle_in_transaction_session_timeout: "0",
    ...major >= 17 ? { transaction_timeout: "0" } : {},
  };
}

function forSuperusers(major: number): Overrides {
  return {
    session_preload_libraries: "",
    temp_file_limit: "-1",
    // A login trigger may write, or read a user table.
    ...major >= 17 ? { event_triggers: "off" } : {},
  };
}

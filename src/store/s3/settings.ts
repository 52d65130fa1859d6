// Where S3 is and who we are to it, from the variables and the files that the AWS CLI reads.
// No server is asked for credentials.

import { parse } from "npm:ini@7.0.0";
import { WalsieveError } from "../../base/errors.ts";
import { Secret } from "../../base/secret.ts";
import { unlessMissing } from "../../fs/files.ts";

export interface Credentials {
  readonly accessKeyId: string;
  readonly secretAccessKey: Secret;
  readonly sessionToken?: Secret;
}

export interface Settings {
  readonly credentials: Credentials;
  readonly region: string;
  /** Undefined for Amazon's own. */
  readonly endpoint?: URL;
  /** Whether the bucket goes in the path and not in the host name. Undefined leaves that to us. */
  readonly isPathStyle?: boolean;
  /** A file of certificate authorities to trust. */
  readonly caBundle?: string;
  /** How often a request is made while the store is unavailable. */
  readonly attempts: number;
}

/** Gives a variable or a profile's key. An empty one counts as unset. */
type Lookup = (name: string) => string | undefined;

const DEFAULT_ATTEMPTS = "7";
const SUPPLY_KEYS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or set AWS_PROFILE to a " +
  "profile that has keys in ~/.aws/credentials. For a role or single sign-on, run " +
  '`eval "$(aws configure export-credentials --format env)"` first';

/** The files are read at each call, so a long run takes up keys that are renewed in them. */
export function readSettings(environment: Lookup = (name) => Deno.env.get(name)): Settings {
  const variable: Lookup = (name) => environment(name)?.trim() || undefined;
  const profile = readProfile(variable);
  const region = variable("AWS_REGION") ?? variable("AWS_DEFAULT_REGION") ?? profile("region") ??
    "us-east-1";
  if (!isRegion(region)) {
    const message = `Expected a region such as eu-west-1, found ${JSON.stringify(region)}`;
    throw badSettings(message, "Correct AWS_REGION");
  }
  // AWS_ENDPOINT and AWS_S3_FORCE_PATH_STYLE are WAL-G's variables.
  const endpoint = variable("AWS_ENDPOINT_URL_S3") ?? variable("AWS_ENDPOINT_URL") ??
    variable("AWS_ENDPOINT") ?? profile("endpoint_url");
  const style = variable("AWS_S3_FORCE_PATH_STYLE") ?? profile("addressing_style") ?? "auto";
  const attempts = variable("AWS_MAX_ATTEMPTS") ?? profile("max_attempts") ?? DEFAULT_ATTEMPTS;
  if (!/^[1-9]\d*$/.test(attempts)) {
    const message = `Expected a number of attempts from 1 up, found ${JSON.stringify(attempts)}`;
    throw badSettings(message, "Correct AWS_MAX_ATTEMPTS");
  }
  return {
    attempts: Number(attempts),
    credentials: credentialsOf(variable, profile),
    region,
    endpoint: endpoint === undefined ? undefined : parseEndpoint(endpoint),
    isPathStyle: style === "auto" ? undefined : /^(true|1|path)$/i.test(style),
    caBundle: variable("AWS_CA_BUNDLE") ?? profile("ca_bundle"),
  };
}

/** A region becomes part of a host name. */
export function isRegion(text: string): boolean {
  return /^[\w-]{1,63}$/.test(text);
}

export function badSettings(message: string, remedy: string): WalsieveError {
  return new WalsieveError("STORE_SETTINGS", message, remedy);
}

function credentialsOf(variable: Lookup, profile: Lookup): Credentials {
  const isInVariables = Boolean(variable("AWS_ACCESS_KEY_ID") ?? variable("AWS_SECRET_ACCESS_KEY"));
  if (!isInVariables && profile("role_arn")) {
    throw badSettings("The AWS profile names a role, and walsieve assumes no roles", SUPPLY_KEYS);
  }
  const get = (name: string): string | undefined => {
    const value = isInVariables ? variable(name) : profile(name.toLowerCase());
    if (value === undefined || /^[ -~]+$/.test(value)) return value;
    throw badSettings(`Expected printable ASCII in ${name}, found other characters`, SUPPLY_KEYS);
  };
  const accessKeyId = get("AWS_ACCESS_KEY_ID");
  const secret = get("AWS_SECRET_ACCESS_KEY");
  const token = get("AWS_SESSION_TOKEN");
  if (accessKeyId === undefined || secret === undefined) {
    const found = accessKeyId ? "no secret key" : secret ? "no access key" : "none";
    throw badSettings(`Expected credentials for S3, found ${found}`, SUPPLY_KEYS);
  }
  const sessionToken = token === undefined ? undefined : new Secret(token);
  return { accessKeyId, secretAccessKey: new Secret(secret), sessionToken };
}

function readProfile(variable: Lookup): Lookup {
  const named = variable("AWS_PROFILE");
  const name = named ?? "default";
  const fileOf = (setting: string, file: string): string | undefined =>
    variable(setting) ?? (variable("HOME") && `${variable("HOME")}/.aws/${file}`);
  const config = readIni(fileOf("AWS_CONFIG_FILE", "config"), named);
  const credentials = readIni(fileOf("AWS_SHARED_CREDENTIALS_FILE", "credentials"), named);
  const sections = [
    sectionOf(credentials, name),
    sectionOf(config, `profile ${name}`),
    name === "default" ? sectionOf(config, name) : undefined,
  ].filter((section) => section !== undefined);
  if (named !== undefined && sections.length === 0) {
    throw badSettings(
      `Expected the profile ${JSON.stringify(named)} in the AWS files, found none`,
      "Correct AWS_PROFILE, or add the profile to ~/.aws/credentials",
    );
  }
  return (key) => sections.map((section) => section[key]).find(Boolean)?.toString();
}

type Section = Readonly<Record<string, unknown>>;

function readIni(path: string | undefined, profile: string | undefined): Section {
  try {
    return parse((path && unlessMissing(path, Deno.readTextFileSync)) || "");
  } catch (error) {
    // A service often has another user's HOME. That matters only if a profile was asked for.
    if (error instanceof WalsieveError && profile === undefined) return {};
    throw error;
  }
}

/** The parser nests the sections whose names have dots. */
function sectionOf(file: Section, name: string): Section | undefined {
  const step = (outer: Section | undefined, part: string) => outer?.[part] as Section | undefined;
  return name.split(".").reduce(step, file);
}

function parseEndpoint(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  const isPlain = url && !url.username && !url.password && !url.search && !url.hash;
  if (isPlain && /^https?:$/.test(url.protocol)) return url;
  // The text is not shown, since it may hold a password.
  throw badSettings(
    "Expected an http:// or https:// URL with no user or query as the endpoint of S3",
    "Set AWS_ENDPOINT_URL to a URL such as https://minio.example.com:9000",
  );
}

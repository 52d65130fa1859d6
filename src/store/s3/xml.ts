// S3's replies.

import { parseXml, XmlElement } from "npm:@rgrove/parse-xml@5.0.0";

export type { XmlElement };

/** Undefined for a reply that is not XML, such as a proxy's. */
export function rootOf(text: string): XmlElement | undefined {
  try {
    return parseXml(text).root ?? undefined;
  } catch {
    return undefined;
  }
}

export function childrenOf(parent: XmlElement | undefined, name: string): XmlElement[] {
  return (parent?.children ?? [])
    .filter((child): child is XmlElement => child instanceof XmlElement && child.name === name);
}

export function textOf(parent: XmlElement | undefined, name: string): string | undefined {
  return childrenOf(parent, name).at(0)?.text;
}

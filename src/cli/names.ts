// Parsers for arguments that name Kubernetes objects.
import { InvalidArgumentError } from "commander";

function dnsLabel(whose: string): (text: string) => string {
  return (text) => {
    if (/^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$/.test(text)) return text;
    throw new InvalidArgumentError(
      `${whose} name has 1 to 63 lower-case letters, digits or hyphens, and no hyphen at either end.`,
    );
  };
}

/** It is also the name of the cluster's namespace in the hub. */
export const clusterName = dnsLabel("A cluster's");
export const namespaceName = dnsLabel("A namespace's");

function dnsSubdomain(kind: string): (text: string) => string {
  return (text) => {
    if (text.length <= 253 && text.split(".").every((label) => /^[a-z0-9]([-a-z0-9]*[a-z0-9])?$/.test(label)))
      return text;
    throw new InvalidArgumentError(`Expected a ${kind}'s name: lower-case letters, digits, - and dots.`);
  };
}

export const nodeName = dnsSubdomain("Node");
export const secretName = dnsSubdomain("Secret");

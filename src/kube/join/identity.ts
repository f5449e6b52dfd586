// Who a joined host is. The kubelets' signer gives a certificate no group but system:nodes, so the host gets the other
// by impersonating itself, under a role that names it alone. Rights that are bound to that group then reach it too.
import type { Resource } from "../resource.ts";

export const kubeletGroup = "system:nodes";
export const nodesGroup = "nodeimage:nodes";

export const nodeUser = (nodeName: string): string => `system:node:${nodeName}`;

/** The fields of a kubeconfig's user. */
export function actingAs(nodeName: string): { as: string; "as-groups": string[] } {
  return { as: nodeUser(nodeName), "as-groups": [kubeletGroup, nodesGroup] };
}

export const bootstrapNamespace = "kube-system";
export const bootstrapUserPrefix = "system:bootstrap:";

/** `token` is a bootstrap token, or only the ID before its dot. */
export function bootstrapSecret(token: string): { namespace: string; name: string } {
  return { namespace: bootstrapNamespace, name: `bootstrap-token-${token.split(".")[0]}` };
}

export interface SigningRequest {
  metadata: { name: string };
  spec: { signerName: string; usages: string[]; request: string };
  status?: { certificate?: string; conditions?: { type: string; reason?: string; message?: string }[] };
}

export const signingRequests: Resource<SigningRequest> = {
  apiVersion: "certificates.k8s.io/v1",
  kind: "CertificateSigningRequest",
  plural: "certificatesigningrequests",
  namespaced: false,
};

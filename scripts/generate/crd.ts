import { group, version, type KindDescriptor } from "../../src/api/v1alpha1/index.ts";
import { openApiSchema } from "./openapi.ts";

/** `kubectl get nodeimage-all` lists every kind. */
const categories = ["nodeimage-all"];

export function customResourceDefinition(descriptor: KindDescriptor) {
  const { kind, plural, shortNames, namespaced, columns } = descriptor;
  return {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: `${plural}.${group}`, labels: { "app.kubernetes.io/name": "nodeimage" } },
    spec: {
      group,
      names: { kind, listKind: `${kind}List`, plural, singular: kind.toLowerCase(), shortNames, categories },
      scope: namespaced ? "Namespaced" : "Cluster",
      versions: [
        {
          name: version,
          served: true,
          storage: true,
          subresources: { status: {} },
          additionalPrinterColumns: columns.map(({ wide, ...column }) => (wide ? { ...column, priority: 1 } : column)),
          schema: { openAPIV3Schema: openApiSchema(descriptor) },
        },
      ],
    },
  };
}

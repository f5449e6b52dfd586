// The roles for people. Every kind is the viewer's, and the editor's unless it is named here.
import { group, type KindDescriptor } from "../../src/api/v1alpha1/index.ts";

/** Components write these, and people read them. */
const records = ["nodetasks", "nodeinventories", "edgeclusters", "reportedobjects"];
/** An upgrade replaces a program that runs as root, so it has a role of its own. */
const upgrades = "nodeupgradejobs";
/** An eviction removes an image whoever pulled it, so it has one too. */
const evictions = "imageevictions";

/** Whoever may run pods in a namespace may keep their images warm. */
const teams = "namespacedimagecaches";

const read = ["get", "list", "watch"];
const write = ["create", "update", "patch", "delete", "deletecollection"];

export function userRoles(kinds: readonly KindDescriptor[]) {
  const all = kinds.map(({ plural }) => plural);
  const authored = all.filter((plural) => ![upgrades, evictions, ...records].includes(plural));
  const role = (name: string, ...rules: { resources: string[]; verbs: string[] }[]) => ({
    apiVersion: "rbac.authorization.k8s.io/v1",
    kind: "ClusterRole",
    metadata: { name: `nodeimage-${name}` },
    rules: [{ resources: all, verbs: read }, ...rules].map((rule) => ({ apiGroups: [group], ...rule })),
  });
  const partOf = (builtIn: string[], name: string, verbs: string[]) => ({
    ...role(name),
    metadata: {
      name: `nodeimage-${name}`,
      labels: Object.fromEntries(builtIn.map((each) => [`rbac.authorization.k8s.io/aggregate-to-${each}`, "true"])),
    },
    rules: [{ apiGroups: [group], resources: [teams], verbs }],
  });
  return [
    partOf(["view"], "aggregate-to-view", read),
    partOf(["edit", "admin"], "aggregate-to-edit", [...read, ...write]),
    role("viewer"),
    role("editor", { resources: authored, verbs: write }),
    role("evictor", { resources: [evictions], verbs: ["create", "delete", "deletecollection"] }),
    // An annotation on a NodeTask confirms one node's upgrade.
    role("upgrader", { resources: [upgrades], verbs: write }, { resources: ["nodetasks"], verbs: ["patch"] }),
  ];
}

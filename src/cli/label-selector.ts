import { labelSelectorSchema, type LabelSelector } from "../api/v1alpha1/index.ts";

type Requirement = NonNullable<LabelSelector["matchExpressions"]>[number];

/** Reads kubectl's `--selector`, for a spec that takes the selector as an object. */
export function parseLabelSelector(text: string): LabelSelector {
  // The commas within parentheses separate values.
  const matchExpressions = text.split(/,(?![^(]*\))/).map((part) => requirementOf(part.trim()));
  const selector = labelSelectorSchema.safeParse({ matchExpressions }).data;
  if (!selector) throw new Error("Expected labels such as pool=gpu, zone!=a, 'size in (large,huge)' or '!spot'");
  return selector;
}

function requirementOf(text: string): Requirement {
  const [, key, sign, value = ""] = /^([^\s!=]+)\s*(==|!=|=)\s*(.*)$/.exec(text) ?? [];
  if (key) return { key, operator: sign === "!=" ? "NotIn" : "In", values: [value] };
  const [, setKey, word, list = ""] = /^(\S+)\s+(in|notin)\s*\((.*)\)$/.exec(text) ?? [];
  const values = list.split(",").map((each) => each.trim());
  if (setKey) return { key: setKey, operator: word === "in" ? "In" : "NotIn", values };
  if (text.startsWith("!")) return { key: text.slice(1).trim(), operator: "DoesNotExist" };
  return { key: text, operator: "Exists" };
}

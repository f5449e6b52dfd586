const decimalPowers = { n: -9, u: -6, m: -3, "": 0, k: 3, M: 6, G: 9, T: 12, P: 15, E: 18 };
const binarySuffixes = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/** The value of a Kubernetes quantity such as `250m`, `1.5Gi` or `1e3`, and undefined for anything else. */
export function parseQuantity(text: string): number | undefined {
  const [, digits, suffix = ""] = /^([+-]?(?:\d+\.?\d*|\.\d+))([KMGTPE]i|[eE][+-]?\d+|[numkMGTPE])?$/.exec(text) ?? [];
  if (digits === undefined) return undefined;
  const value = suffix.endsWith("i")
    ? Number(digits) * 1024 ** (binarySuffixes.indexOf(suffix) + 1)
    : Number(suffix.length > 1 ? digits + suffix : `${digits}e${decimalPowers[suffix as keyof typeof decimalPowers]}`);
  return Number.isFinite(value) ? value : undefined;
}

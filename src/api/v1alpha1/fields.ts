// Building blocks for schemas. Keywords that zod lacks are given through `.meta()`, which the generator passes on.
import * as z from "zod";

export const int32 = () => z.int32().meta({ format: "int32" });
export const int64 = () => z.int().meta({ format: "int64" });

/** A number of things in a status. */
export const count = (description: string) => int32().min(0).optional().describe(description);

/** RFC 3339. The API server checks the format. */
export const timestamp = () => z.string().meta({ format: "date-time" });

/** A list whose items are unique by `keys`, and which server-side apply merges item by item. */
export function listMap(...keys: string[]) {
  return { "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": keys };
}

/** A map with one owner, which costs one line of `managedFields` whatever its size. */
export const atomicMap = { "x-kubernetes-map-type": "atomic" };

/**
 * Server-side apply turns a map or object into null when its last field goes and the manifest still has `{}`, and
 * the API server then refuses its own result. A default takes the place of that null. Where a default would show as
 * drift or cost space, as inside a list, make the field `nullish()` instead.
 */
export const mayBeEmptied = { default: {} };

/** CEL rules. Use these instead of `refine()`, which never reaches the API server. */
export function rules(
  ...validations: { rule: string; message: string; messageExpression?: string; optionalOldSelf?: boolean }[]
) {
  return { "x-kubernetes-validations": validations };
}

// Keeps our pins on the images that should have them. They share a budget with the private images, since the kubelet
// can free neither.
import type { DiskUse } from "../../api/v1alpha1/index.ts";
import type { Footprint, Pins } from "../../images/store.ts";
import { formatBytes } from "../../telemetry/format.ts";
import { totalBytes, type Footprints } from "./footprints.ts";

/** Takes the images in order while they fit, counting a shared part once. Gives why each of the others does not. */
export function overBudget(images: ReadonlyMap<string, Footprint>, budget: number): Map<string, string> {
  const refused = new Map<string, string>();
  const counted = new Set<string>();
  let used = 0;
  for (const [id, parts] of images) {
    const needs = [...parts].reduce((total, [part, { bytes }]) => total + (counted.has(part) ? 0 : bytes), 0);
    if (used + needs > budget) {
      const left = `${formatBytes(budget - used)} of the ${formatBytes(budget)} for pinned and private images is left`;
      refused.set(id, `it takes ${formatBytes(needs)}, and ${left}. Pin less, or raise --max-pinned-percent`);
      continue;
    }
    used += needs;
    for (const part of parts.keys()) counted.add(part);
  }
  return refused;
}

/** Image IDs, each list with the most important first. */
export interface BudgetClaims {
  readonly pins: readonly string[];
  /** Private images that an entry wants, and those that none does. */
  readonly wanted: readonly string[];
  readonly unwanted: readonly string[];
  /** The private images that have no record to put a pin on. */
  readonly unrecorded: ReadonlySet<string>;
  /** Those that only namespaces want. */
  readonly ofTenants?: ReadonlySet<string>;
}

export class Pinner {
  readonly #pins: Pins;
  readonly #footprints: Footprints;
  readonly #maxPercent: number;
  /** As of the last call: the images that keep their place against a newcomer. */
  #granted = new Map<string, Footprint>();
  #budget = Infinity;

  constructor(pins: Pins, footprints: Footprints, maxPercent: number) {
    this.#pins = pins;
    this.#footprints = footprints;
    this.#maxPercent = maxPercent;
  }

  /**
   * The platform's images go before the namespaces'. Otherwise a new pin never displaces an old one, or a private image
   * that is wanted. Releases our other pins.
   */
  async pinOnly({ pins, wanted, unwanted, unrecorded, ofTenants }: BudgetClaims, signal: AbortSignal) {
    const own = new Set(await this.#pins.own(signal));
    const inOrder = [...pins.filter((id) => own.has(id)), ...wanted, ...pins];
    const first = new Set([...inOrder.filter((id) => !ofTenants?.has(id)), ...inOrder]);
    const all = first.union(new Set(unwanted));
    const capacity = all.size > 0 ? await this.#pins.capacity(signal) : undefined;
    let refused = new Map<string, string>();
    this.#granted = new Map();
    if (capacity && "why" in capacity) {
      refused = new Map(pins.filter((id) => !own.has(id) && !wanted.includes(id)).map((id) => [id, capacity.why]));
    } else if (capacity) {
      const footprints = await this.#footprints.of(all, signal);
      this.#budget = Math.floor((capacity.bytes * this.#maxPercent) / 100);
      refused = overBudget(footprints, this.#budget);
      this.#granted = new Map([...footprints].filter(([id]) => first.has(id) && !refused.has(id)));
    }
    const granted = new Set(pins.filter((id) => !refused.has(id)));
    const [releases, additions] = [[...own.difference(granted)], [...granted.difference(own).difference(unrecorded)]];
    await Promise.all([
      ...releases.map((id) => this.#pins.release(id, signal)),
      ...additions.map((id) => this.#pins.add(id, signal)),
    ]);
    return { refused, changed: releases.length + additions.length > 0 };
  }

  /** As of the last call. Empty while nothing counts against the budget. */
  get usage(): Pick<DiskUse, "pinnedBytes" | "pinBudgetBytes"> {
    if (this.#granted.size === 0) return {};
    return { pinnedBytes: totalBytes(this.#granted.values()), pinBudgetBytes: this.#budget };
  }

  /** Why one more image would not fit the budget now. */
  refusalOf(footprint: Footprint): string | undefined {
    return overBudget(new Map([...this.#granted, ["newcomer", footprint]]), this.#budget).get("newcomer");
  }
}

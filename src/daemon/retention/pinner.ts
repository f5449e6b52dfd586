// Keeps our pins on the images that should have them, within a share of the disk.
import type { Pins } from "../../images/store.ts";
import { formatBytes } from "../../telemetry/format.ts";

/** Bytes on disk, by the part of the image that takes them. */
type Footprint = ReadonlyMap<string, number>;

/** Takes the images in order while they fit, counting a shared part once. Gives why each of the others does not. */
export function overBudget(images: ReadonlyMap<string, Footprint>, budget: number): Map<string, string> {
  const refused = new Map<string, string>();
  const counted = new Set<string>();
  let used = 0;
  for (const [id, parts] of images) {
    const needs = [...parts].reduce((total, [part, bytes]) => total + (counted.has(part) ? 0 : bytes), 0);
    if (used + needs > budget) {
      const left = `${formatBytes(budget - used)} of the ${formatBytes(budget)} for pins is left`;
      refused.set(id, `it takes ${formatBytes(needs)}, and ${left}. Pin less, or raise --max-pinned-percent`);
      continue;
    }
    used += needs;
    for (const part of parts.keys()) counted.add(part);
  }
  return refused;
}

export class Pinner {
  readonly #pins: Pins;
  readonly #maxPercent: number;
  #footprints = new Map<string, Footprint>();

  constructor(pins: Pins, maxPercent: number) {
    this.#pins = pins;
    this.#maxPercent = maxPercent;
  }

  /** `ids` are most important first, but a new pin never displaces an old one. Releases our other pins. */
  async pinOnly(ids: readonly string[], signal: AbortSignal) {
    const own = new Set(await this.#pins.own(signal));
    const ordered = [...new Set([...ids.filter((id) => own.has(id)), ...ids])];
    const refused = await this.#refusals(ordered, own, signal);
    const granted = new Set(ordered.filter((id) => !refused.has(id)));
    const [releases, additions] = [[...own.difference(granted)], [...granted.difference(own)]];
    await Promise.all([
      ...releases.map((id) => this.#pins.release(id, signal)),
      ...additions.map((id) => this.#pins.add(id, signal)),
    ]);
    return { refused, changed: releases.length + additions.length > 0 };
  }

  async #refusals(ids: readonly string[], own: ReadonlySet<string>, signal: AbortSignal): Promise<Map<string, string>> {
    if (ids.length === 0) return new Map();
    const capacity = await this.#pins.capacity(signal);
    if ("why" in capacity) return new Map(ids.filter((id) => !own.has(id)).map((id) => [id, capacity.why]));
    const footprints = new Map<string, Footprint>();
    for (const id of ids) footprints.set(id, this.#footprints.get(id) ?? (await this.#pins.footprint(id, signal)));
    this.#footprints = footprints;
    return overBudget(footprints, Math.floor((capacity.bytes * this.#maxPercent) / 100));
  }
}

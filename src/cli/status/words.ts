/** As people write a Docker Hub name, and with a digest cut to 12 digits. */
export function shortName(image: string): string {
  return image.replace(/^docker\.io\/(library\/(?=[^/]+$))?/, "").replace(/((?:^|@)sha\d+:\w{12})\w+$/, "$1");
}

export function plural(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** The first few, and how many more there are. */
export function someOf(names: readonly string[], most: number): string {
  return names.slice(0, most).join(", ") + (names.length > most ? ` and ${names.length - most} more` : "");
}

/** An empty line between those that have any. */
export function paragraphs(sections: readonly (readonly string[])[]): string[] {
  return sections.filter((lines) => lines.length > 0).flatMap((lines, index) => (index > 0 ? ["", ...lines] : lines));
}

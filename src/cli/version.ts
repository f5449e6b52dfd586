import manifest from "../../package.json" with { type: "json" };

/** The bundler replaces this name when a release is built with a version of its own. */
declare const STAMPED_VERSION: string | undefined;

/** The version that `--version`, the user agent and the logs give. */
export const version = typeof STAMPED_VERSION === "string" ? STAMPED_VERSION : manifest.version;

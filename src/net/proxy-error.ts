/** A proxy could not be reached, or would not serve us. Nothing was sent to the server behind it. */
export class ProxyError extends Error {}

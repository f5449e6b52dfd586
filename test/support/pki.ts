import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { run } from "./process.ts";

/**
 * A certificate authority whose files live in `dir`. With a `parent` it is an intermediate one. Certificates are
 * `{ cert, key }` paths.
 */
export async function createAuthority(dir, parent?) {
  async function certificate(subject, options) {
    const base = join(dir, randomUUID());
    const files = { cert: `${base}.crt`, key: `${base}.key` };
    await run("openssl", [
      ..."req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30".split(" "),
      "-subj",
      subject,
      "-keyout",
      files.key,
      "-out",
      files.cert,
      ...options,
    ]);
    return files;
  }
  const signedBy = ({ cert, key }) => ["-CA", cert, "-CAkey", key];
  const ca = await certificate(`/CN=nodeimage test ${parent ? "intermediate" : "authority"}`, [
    ...(parent ? signedBy(parent) : []),
    "-addext",
    "basicConstraints=critical,CA:TRUE",
  ]);
  return {
    ...ca,
    /** A certificate for a client with this name and groups, or for a server at these hosts. */
    issue(name, { groups = [], hosts = [], usage = "serverAuth,clientAuth" } = {}) {
      const subject = [`/CN=${name}`, ...groups.map((group) => `/O=${group}`)].join("");
      const names = hosts.map((host) => (/^[\d.]+$|:/.test(host) ? `IP:${host}` : `DNS:${host}`));
      return certificate(subject, [
        ...signedBy(ca),
        "-addext",
        `extendedKeyUsage=${usage}`,
        ...(names.length > 0 ? ["-addext", `subjectAltName=${names.join(",")}`] : []),
      ]);
    },
  };
}

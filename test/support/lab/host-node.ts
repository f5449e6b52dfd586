import { readFileSync } from "node:fs";

/**
 * A container, and its volumes, in which this machine's Node.js runs `script` and trusts the pod's cluster. Busybox's
 * own TLS is too old for the API server.
 */
export function hostNodeContainer(script) {
  const maps = readFileSync("/proc/self/maps", "utf8");
  const libraries = maps.match(/\/\S+(?=\/[^/\s]+\.so[.\d]*$)/gm);
  const [loader] = maps.match(/\/\S+\/ld-[^/\s]+$/m);
  const paths = [...new Set([...libraries, process.execPath])];
  const libraryPath = libraries.map((folder) => `/host${folder}`).join(":");
  return {
    container: {
      command: [`/host${loader}`, "--library-path", libraryPath, `/host${process.execPath}`, "--eval", script],
      env: [{ name: "NODE_EXTRA_CA_CERTS", value: "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt" }],
      volumeMounts: paths.map((path, at) => ({ name: `host-${at}`, mountPath: `/host${path}`, readOnly: true })),
    },
    volumes: paths.map((path, at) => ({ name: `host-${at}`, hostPath: { path } })),
  };
}

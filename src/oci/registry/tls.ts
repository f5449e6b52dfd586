import { createSecureContext, getCACertificates, type ConnectionOptions } from "node:tls";
import { readTextFile } from "../../files/text.ts";
import { messageOf } from "../../telemetry/logger.ts";
import { digestOf } from "../digest.ts";
import type { TlsSettings } from "./endpoint.ts";
import { unusableSetUp } from "./failures.ts";

export interface LoadedTls {
  /** Changes when a file does. */
  readonly version: string;
  /** Costly: it parses every trusted certificate. */
  options(): Pick<ConnectionOptions, "secureContext" | "rejectUnauthorized">;
}

export async function loadTls({ skipVerify, caFiles = [], client }: TlsSettings): Promise<LoadedTls> {
  const extra = await Promise.all(caFiles.map((file) => readPem(file, "CERTIFICATE")));
  const cert = client && (await readPem(client.certFile, "CERTIFICATE"));
  const key = client && (await readPem(client.keyFile, "PRIVATE KEY"));
  return {
    version: digestOf(JSON.stringify([extra, cert, key])),
    options() {
      const ca = skipVerify ? [] : [...new Set([...getCACertificates(), ...getCACertificates("system"), ...extra])];
      try {
        // As in Go, an authority that is trusted need not be a root.
        const secureContext = createSecureContext({ ca, cert, key, allowPartialTrustChain: true });
        return { secureContext, rejectUnauthorized: !skipVerify };
      } catch (error) {
        throw unusableSetUp(`cannot use the client certificate ${client?.certFile}: ${messageOf(error)}`);
      }
    },
  };
}

async function readPem(file: string, label: string): Promise<string> {
  const text = await readTextFile(file, { name: `a registry's TLS file, ${file}`, lenient: true }).catch(
    (error: unknown) => {
      throw unusableSetUp(messageOf(error));
    },
  );
  if (!text.includes(`${label}-----`)) {
    throw unusableSetUp(`${file} holds no ${label.toLowerCase()} in PEM format`);
  }
  return text;
}

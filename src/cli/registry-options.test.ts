import assert from "node:assert/strict";
import { test } from "node:test";
import { Command } from "commander";
import { createLogger } from "../telemetry/logger.ts";
import { addRegistryOptions, openRegistries } from "./registry-options.ts";

function parse(...args) {
  const command = new Command().exitOverride().configureOutput({ writeErr() {} });
  return addRegistryOptions(command).parse(args, { from: "user" }).opts();
}

test("reads quantities and lists of hosts", () => {
  const rates = ["0", "1500", "500k", "1.5M", "1Gi"].map((text) => parse("--max-bandwidth", text).maxBandwidth);
  assert.deepEqual(rates, [0, 1500, 500_000, 1_500_000, 2 ** 30]);
  const { insecureRegistry } = parse("--insecure-registry", "a.test:5000,b.test", "--insecure-registry", "[::1]:1");
  assert.deepEqual(insecureRegistry, ["a.test:5000", "b.test", "[::1]:1"]);
});

test("a bad value is refused at the start", async () => {
  for (const [args, message] of [
    [["--max-bandwidth", "50Mbit"], /bytes a second/],
    [["--max-connections", "0"], /from 1 to 64/],
    [["--insecure-registry", "http://a.test"], /as image names spell it/],
    [["--user-agent", "a\nb"], /printable/],
    [["--registry-ca", "/missing.pem"], /missing.pem/],
    [["--registry-ca", "/dev/null"], /holds no certificate/],
    [["--hosts-dir", "/missing"], /not a folder/],
    [["--image-credential-provider-config", "/missing"], /go together/],
  ]) {
    await assert.rejects(async () => openRegistries(parse(...args), createLogger("silent")), message);
  }
});

// Reads HTTPS_PROXY, HTTP_PROXY and NO_PROXY as Go does, so that a request takes the route that containerd's would.
import { BlockList, isIP } from "node:net";
import { domainToASCII } from "node:url";
import { hostAndPort } from "../../net/dial.ts";
import { isLoopback } from "./endpoint.ts";
import { unusableSetUp } from "./failures.ts";

export type Environment = Readonly<Record<string, string | undefined>>;

const proxySchemes = ["http:", "https:", "socks5:", "socks5h:"];

export function proxyFor(url: URL, environment: Environment): string | undefined {
  const read = (name: string) => environment[name] || environment[name.toLowerCase()] || "";
  const variable = url.protocol === "https:" ? "HTTPS_PROXY" : "HTTP_PROXY";
  const proxy = read(variable).trim();
  const exceptions = read("NO_PROXY").toLowerCase().split(",");
  if (!proxy || isLoopback(url.host) || exceptions.some((entry) => exempts(entry.trim(), url))) return undefined;
  const parsed = URL.parse(proxy.includes("://") ? proxy : `http://${proxy}`);
  // The value is not quoted: it may hold a password.
  if (!parsed?.hostname || !proxySchemes.includes(parsed.protocol)) {
    throw unusableSetUp(
      `${variable} is not an http, https, socks5 or socks5h URL such as http://proxy.example.com:3128`,
    );
  }
  return parsed.href;
}

function exempts(entry: string, url: URL): boolean {
  if (entry === "*") return true;
  const { host: hostname, port: urlPort } = hostAndPort(url);
  const [, network, bits] = /^(.+)\/(\d+)$/.exec(entry) ?? [];
  if (network) return inSubnet(hostname, network, Number(bits));

  const [, name = entry, port] = (isIP(entry) ? null : /^\[?(.*?)\]?(?::(\d+))?$/.exec(entry)) ?? [];
  if (!name || (port && port !== String(urlPort))) return false;
  if (isIP(name)) return inSubnet(hostname, name, isIP(name) === 4 ? 32 : 128);
  if (isIP(hostname)) return false;
  const domain = name.replace(/^\*\./, ".").replace(/[^.]*[^ -~][^.]*/g, domainToASCII);
  return domain.startsWith(".") ? hostname.endsWith(domain) : hostname === domain || hostname.endsWith(`.${domain}`);
}

function inSubnet(address: string, network: string, bits: number): boolean {
  const version = isIP(network);
  if (version === 0 || version !== isIP(address) || bits > (version === 4 ? 32 : 128)) return false;
  const family = version === 4 ? "ipv4" : "ipv6";
  const subnet = new BlockList();
  subnet.addSubnet(network, bits, family);
  return subnet.check(address, family);
}

// SPDY's header blocks: one zlib stream for each direction, flushed after each block.
import { constants, deflateRawSync, deflateSync, inflateRawSync } from "node:zlib";

export type Headers = Record<string, string>;

const dictionaryWords = [
  "options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,accept-ranges,age,all",
  "ow,authorization,cache-control,connection,content-base,content-encoding,content-language,content-length,conten",
  "t-location,content-md5,content-range,content-type,date,etag,expect,expires,from,host,if-match,if-modified-sinc",
  "e,if-none-match,if-range,if-unmodified-since,last-modified,location,max-forwards,pragma,proxy-authenticate,pro",
  "xy-authorization,range,referer,retry-after,server,te,trailer,transfer-encoding,upgrade,user-agent,vary,via,war",
  "ning,www-authenticate,method,get,status,200 OK,version,HTTP/1.1,url,public,set-cookie,keep-alive,origin",
].join("");
const dictionaryText = [
  "100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505203 Non-Authoritativ",
  "e Information204 No Content301 Moved Permanently400 Bad Request401 Unauthorized403 Forbidden404 Not Found500 I",
  "nternal Server Error501 Not Implemented503 Service UnavailableJan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec",
  " 00:00:00 Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMTchunked,text/html,image/png,image/jpg,image/gif,application/xm",
  "l,application/xhtml+xml,text/plain,text/javascript,publicprivatemax-age=gzip,deflate,sdchcharset=utf-8charset=",
  "iso-8859-1,utf-,*,enq=0.",
].join("");

/** Fixed by the protocol, in section 2.6.10.1. Its Adler-32 is e3c6a7c2. */
const dictionary = Buffer.concat([...dictionaryWords.split(",").flatMap(withLength), Buffer.from(dictionaryText)]);

const flushed = { finishFlush: constants.Z_SYNC_FLUSH };
const zlibHeaderSize = 6;
const windowSize = 32 * 1024;
const largestBlock = 64 * 1024;

function uint32(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(value);
  return bytes;
}

function withLength(text: string): Buffer[] {
  return [uint32(Buffer.byteLength(text)), Buffer.from(text)];
}

/** A flush ends on a byte, so each block is handled in one synchronous call, and frames keep their order. */
export class HeaderCodec {
  #hasSent = false;
  #received: Buffer | undefined;

  encode(headers: Headers): Buffer {
    const entries = Object.entries(headers);
    const block = Buffer.concat([uint32(entries.length), ...entries.flat().flatMap(withLength)]);
    const first = !this.#hasSent;
    this.#hasSent = true;
    return first ? deflateSync(block, { ...flushed, dictionary }) : deflateRawSync(block, flushed);
  }

  /** Throws for a block that is malformed or too large. */
  decode(compressed: Buffer): Headers {
    const window = this.#received ?? dictionary;
    const block = inflateRawSync(compressed.subarray(this.#received ? 0 : zlibHeaderSize), {
      ...flushed,
      dictionary: window,
      maxOutputLength: largestBlock,
    });
    this.#received = Buffer.concat([window, block]).subarray(-windowSize);
    let at = 4;
    const text = () => {
      const start = at + 4;
      at = start + block.readUInt32BE(at);
      return block.toString("utf8", start, at);
    };
    const entries: [string, string][] = [];
    for (let left = block.readUInt32BE(0); left > 0; left--) entries.push([text().toLowerCase(), text()]);
    return Object.fromEntries(entries);
  }
}

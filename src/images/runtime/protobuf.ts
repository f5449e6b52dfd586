// Declares protobuf messages as values from which their TypeScript types follow. Undeclared fields are skipped.
import protobuf, { type Reader, type Writer } from "protobufjs/minimal.js";

/** How one field's value is written and read. */
export interface FieldType<Value> {
  /** What a field that was not sent reads as. */
  absent(): Value;
  write(writer: Writer, number: number, value: Input<Value>): void;
  /** `previous` is what earlier occurrences of the field gave. */
  read(reader: Reader, previous: Value): Value;
}

export interface Message<Value> extends FieldType<Value> {
  encode(value: Input<Value>): Buffer;
  decode(bytes: Uint8Array): Value;
}

export type ValueOf<Type> = Type extends { absent(): infer Value } ? Value : never;

/** A value to send, in which any field may be left out. */
export type Input<Value> = Value extends string | number | boolean | undefined | Uint8Array | Date
  ? Value
  : Value extends readonly (infer Item)[]
    ? readonly Input<Item>[]
    : { readonly [Name in keyof Value]?: Input<Value[Name]> | undefined };

const varint = 0;
const delimited = 2;
const tag = (writer: Writer, number: number, wireType: number) => writer.uint32((number << 3) | wireType);

export const string: FieldType<string> = {
  absent: () => "",
  write: (writer, number, value) => tag(writer, number, delimited).string(value),
  read: (reader) => reader.string(),
};

export const bytes: FieldType<Uint8Array> = {
  absent: () => new Uint8Array(),
  write: (writer, number, value) => tag(writer, number, delimited).bytes(value),
  read: (reader) => reader.bytes(),
};

export const boolean: FieldType<boolean> = {
  absent: () => false,
  write: (writer, number, value) => tag(writer, number, varint).bool(value),
  read: (reader) => reader.bool(),
};

/** Any of int32, int64, uint32 and uint64. Exact up to 2^53. */
export const integer: FieldType<number> = {
  absent: () => 0,
  write: (writer, number, value) => tag(writer, number, varint).int64(value),
  read(reader) {
    const value = reader.int64();
    return typeof value === "number" ? value : value.high * 2 ** 32 + (value.low >>> 0);
  },
};

/** The names in the order of their numbers. A number from a newer server reads as `unknown`. */
export function enumeration<const Name extends string>(names: readonly Name[]): FieldType<Name | "unknown"> {
  return {
    absent: () => names[0] ?? "unknown",
    write: (writer, number, name) => integer.write(writer, number, names.indexOf(name as Name)),
    read: (reader) => names[reader.int32()] ?? "unknown",
  };
}

/** For strings and messages. Repeated numbers are packed, which nothing here needs. */
export function repeated<Item>(item: FieldType<Item>): FieldType<Item[]> {
  return {
    absent: () => [],
    write: (writer, number, items) => items.forEach((value) => item.write(writer, number, value)),
    read(reader, items) {
      items.push(item.read(reader, item.absent()));
      return items;
    },
  };
}

/** For a message whose absence means something. Others read as empty. */
export function optional<Value>(type: FieldType<Value>): FieldType<Value | undefined> {
  return {
    absent: () => undefined,
    write: (writer, number, value) => type.write(writer, number, value as Input<Value>),
    read: (reader) => type.read(reader, type.absent()),
  };
}

interface AnyFieldType {
  absent(): unknown;
  write(writer: Writer, number: number, value: never): void;
  read(reader: Reader, previous: never): unknown;
}

export function message<Fields extends Record<string, readonly [number: number, type: AnyFieldType]>>(
  fields: Fields,
): Message<{ [Name in keyof Fields]: ValueOf<Fields[Name][1]> }> {
  type Value = { [Name in keyof Fields]: ValueOf<Fields[Name][1]> };
  const all = Object.entries(fields).map(([name, [number, type]]) => ({ name, number, type }));
  const byNumber = new Map(all.map((field) => [field.number, field]));
  const absent = () => Object.fromEntries(all.map(({ name, type }) => [name, type.absent()])) as Value;

  function writeFields(writer: Writer, value: Input<Value>): Writer {
    for (const { name, number, type } of all) {
      const given = (value as Record<string, unknown>)[name];
      if (given !== undefined) type.write(writer, number, given as never);
    }
    return writer;
  }

  function decode(encoded: Uint8Array): Value {
    const reader = protobuf.Reader.create(encoded);
    const value: Record<string, unknown> = absent();
    while (reader.pos < reader.len) {
      const key = reader.uint32();
      const field = byNumber.get(key >>> 3);
      if (field) value[field.name] = field.type.read(reader, value[field.name] as never);
      else reader.skipType(key & 7);
    }
    return value as Value;
  }

  return {
    absent,
    decode,
    encode(value) {
      const encoded = writeFields(protobuf.Writer.create(), value).finish();
      return Buffer.from(encoded.buffer, encoded.byteOffset, encoded.length);
    },
    write: (writer, number, value) => writeFields(tag(writer, number, delimited).fork(), value).ldelim(),
    read: (reader) => decode(reader.bytes()),
  };
}

export const empty = message({});

const mapEntry = message({ key: [1, string], value: [2, string] });

export const stringMap: FieldType<Record<string, string>> = {
  absent: () => ({}),
  write(writer, number, map) {
    for (const [key, value] of Object.entries(map)) mapEntry.write(writer, number, { key, value });
  },
  read(reader, map) {
    const { key, value } = mapEntry.decode(reader.bytes());
    map[key] = value;
    return map;
  },
};

const instant = message({ seconds: [1, integer], nanos: [2, integer] });

/** google.protobuf.Timestamp, to the millisecond. */
export const timestamp: FieldType<Date> = {
  absent: () => new Date(0),
  write(writer, number, date) {
    instant.write(writer, number, { seconds: Math.floor(date.getTime() / 1000), nanos: date.getMilliseconds() * 1e6 });
  },
  read(reader) {
    const { seconds, nanos } = instant.decode(reader.bytes());
    return new Date(seconds * 1000 + Math.floor(nanos / 1e6));
  },
};

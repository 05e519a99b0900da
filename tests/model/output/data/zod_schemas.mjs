// Writes zod_schemas.json: the JSON schemas of zod's common types, each with a value that zod accepts.
// The file was made with zod 4.6.7 and zod-to-json-schema 3.25.2. In an empty folder:
//
//     npm install zod zod-to-json-schema && cp PATH/zod_schemas.mjs . && node zod_schemas.mjs
import { writeFileSync } from "node:fs";
import * as z4 from "zod/v4";
import * as z3 from "zod/v3";
import { zodToJsonSchema } from "zod-to-json-schema";

const UUID = "123e4567-e89b-42d3-a456-426614174000";

function inBothVersions(z) {
  const cat = z.object({ kind: z.literal("cat"), lives: z.number().int() });
  const dog = z.object({ kind: z.literal("dog"), good: z.boolean() });
  const tree = z.lazy(() => z.object({ name: z.string(), children: z.array(tree) }));
  return {
    integer: [z.number().int(), -9007199254740991],
    range: [z.number().gt(0).lte(1.5), 0.25],
    multiple: [z.number().multipleOf(0.25), 1.75],
    length: [z.string().min(2).max(5), "abc"],
    regex: [z.string().regex(/^[\w-.]+\/\d{2}$/), "a-b/12"],
    password: [z.string().regex(/^(?=.*[A-Z])(?=.*\d)(?!.*\s).{8,}$/), "Secret123"],
    affixes: [z.string().startsWith("a-").endsWith(".z").includes("m"), "a-m.z"],
    email: [z.string().email(), "ann.lee@example.com"],
    url: [z.string().url(), "https://example.com/a?b=c"],
    uuid: [z.string().uuid(), UUID],
    cuid: [z.string().cuid(), "cjld2cjxh0000qzrmn831i7rn"],
    ulid: [z.string().ulid(), "01ARZ3NDEKTSV4RRFFQ69G5FAV"],
    nanoid: [z.string().nanoid(), "V1StGXR8_Z5jdHi6B-myT"],
    emoji: [z.string().emoji(), "😀"],
    base64: [z.string().base64(), "aGk="],
    base64url: [z.string().base64url(), "aGk"],
    datetime: [z.string().datetime(), "2024-02-29T12:30:00Z"],
    date: [z.string().date(), "2024-02-29"],
    duration: [z.string().duration(), "P1DT2H"],
    enum: [z.enum(["a", "b"]), "b"],
    nullable: [z.string().nullable(), null],
    optional: [z.array(z.string().optional()), ["a"]],
    never: [z.object({ a: z.never().optional(), b: z.boolean() }), { b: true }],
    any: [z.any(), [1, { a: null }]],
    tuple: [z.tuple([z.string(), z.number()]), ["a", 1]],
    tuple_with_rest: [z.tuple([z.string()]).rest(z.boolean()), ["a", true, false]],
    record: [z.record(z.string(), z.number()), { a: 1, b: 2.5 }],
    record_by_pattern: [z.record(z.string().regex(/^x_[a-z]+$/), z.number()), { x_a: 1 }],
    record_by_length: [z.record(z.string().min(2).max(3), z.number()), { ab: 1 }],
    record_by_enum: [z.record(z.enum(["a", "b"]), z.number()), { a: 1, b: 2 }],
    record_by_uuid: [z.record(z.string().uuid(), z.boolean()), { [UUID]: true }],
    record_by_email: [z.record(z.string().email(), z.boolean()), { "a@example.com": true }],
    catchall: [z.object({ a: z.string() }).catchall(z.number()), { a: "x", b: 1 }],
    union: [z.union([z.string(), z.number(), cat]), { kind: "cat", lives: 9 }],
    discriminated: [z.discriminatedUnion("kind", [cat, dog]), { kind: "dog", good: true }],
    intersection: [
      z.intersection(z.object({ a: z.string() }), z.object({ b: z.number() })),
      { a: "x", b: 1 },
    ],
    reused: [z.object({ first: cat, second: cat.nullable() }), { first: { kind: "cat", lives: 1 }, second: null }],
    recursive: [tree, { name: "a", children: [{ name: "b", children: [] }] }],
    described: [z.string().describe("A name").default("x").readonly(), "y"],
  };
}

const onlyInV4 = {
  // For version 3, the schema asks for a time zone that zod itself refuses.
  time: [z4.iso.time(), "12:30:00"],
  int32: [z4.int32(), 2147483647],
  float32: [z4.float32(), 1.5],
  float64: [z4.float64(), -1.5],
  ipv4: [z4.ipv4(), "10.0.0.1"],
  ipv6: [z4.ipv6(), "2001:db8::1"],
  cidr: [z4.cidrv4(), "10.0.0.0/8"],
  hostname: [z4.hostname(), "www.example.com"],
  e164: [z4.e164(), "+4712345678"],
  hex: [z4.hex(), "c0ffee"],
  lowercase: [z4.string().lowercase(), "abc"],
  local_datetime: [z4.iso.datetime({ local: true }), "2024-02-29T12:30:00"],
  template: [z4.templateLiteral([z4.number(), "px"]), "12px"],
  partial_record: [z4.partialRecord(z4.enum(["a", "b"]), z4.number()), { b: 2 }],
  record_by_number: [z4.record(z4.number(), z4.string()), { 12: "a" }],
  loose_record: [z4.looseRecord(z4.string().regex(/^x_/), z4.number()), { x_a: 1 }],
  xor: [z4.xor([z4.looseObject({ a: z4.string() }), z4.looseObject({ b: z4.number() })]), { b: 1 }],
  json: [z4.json(), { a: [1, null] }],
};

// A third item is the value for zod, where that differs from the JSON.
const onlyInV3 = {
  bigint: [z3.bigint(), 12, 12n],
  js_date: [z3.date(), "2024-02-29T12:30:00Z", new Date(0)],
  ip: [z3.string().ip(), "10.0.0.1"],
  set: [z3.set(z3.string()), ["a", "b"], new Set(["a", "b"])],
  map: [z3.map(z3.string(), z3.number()), [["a", 1]], new Map([["a", 1]])],
};

const lines = new Map();
function add(writer, z, types, toSchema) {
  for (const [name, [type, value, forZod = value]] of Object.entries(types)) {
    type.parse(forZod);
    const schema = toSchema(z.object({ value: type }));
    // A schema that an earlier writer gave too is kept once.
    const key = JSON.stringify({ ...schema, $schema: undefined });
    const entry = JSON.stringify({ schema, sample: { value } });
    if (!lines.has(key)) lines.set(key, `"${writer}-${name}": ${entry}`);
  }
}
for (const target of ["draft-2020-12", "draft-7", "draft-4", "openapi-3.0"]) {
  const types = { ...inBothVersions(z4), ...onlyInV4 };
  add(`zod4-${target}`, z4, types, (type) => z4.toJSONSchema(type, { target }));
}
add("zod3", z3, { ...inBothVersions(z3), ...onlyInV3 }, (type) => zodToJsonSchema(type));
writeFileSync("zod_schemas.json", `{\n${[...lines.values()].join(",\n")}\n}\n`);

// A chat request as code. The key is read from the environment, and never written out.

import { savedKey } from "../lib/api.js";

const baseUrl = () => new URL("v1", location.href).href;
const shellQuoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function asCurl(body) {
  const lines = [
    `curl -N ${shellQuoted(`${baseUrl()}/chat/completions`)}`,
    "-H 'Content-Type: application/json'",
  ];
  if (savedKey()) lines.push('-H "Authorization: Bearer $RAYLOOM_KEY"');
  // On standard input, because an image is too long for an argument.
  lines.push(
    `--data-binary @- <<'JSON'\n${JSON.stringify({ ...body, stream: true }, null, 2)}\nJSON`,
  );
  return lines.join(" \\\n  ");
}

export function asPython(body) {
  // The body holds only strings, numbers, lists and objects, which JSON and Python spell alike.
  const literal = (value) => JSON.stringify(value, null, 4).replaceAll("\n", "\n    ");
  const key = savedKey() ? 'os.environ["RAYLOOM_KEY"]' : '"unused"';
  return [
    ...(savedKey() ? ["import os", ""] : []),
    "from openai import OpenAI",
    "",
    `client = OpenAI(base_url=${literal(baseUrl())}, api_key=${key})`,
    "stream = client.chat.completions.create(",
    ...Object.entries(body).map(([name, value]) => `    ${name}=${literal(value)},`),
    "    stream=True,",
    ")",
    "for chunk in stream:",
    '    print(chunk.choices[0].delta.content or "", end="", flush=True)',
  ].join("\n");
}

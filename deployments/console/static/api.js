// Calls to the public API. Paths are relative, so the console also works below a route prefix.

const KEY = "rayloom.key";

/** Fires "refused", with the server's error as its detail, when a key is missing or wrong, and "change". */
export const auth = new EventTarget();
export const savedKey = () => sessionStorage.getItem(KEY);

export function saveKey(key) {
  if (key) sessionStorage.setItem(KEY, key);
  else sessionStorage.removeItem(KEY);
  auth.dispatchEvent(new Event("change"));
}

export class ApiError extends Error {
  constructor(message, status = 0, code = null) {
    super(message);
    Object.assign(this, { status, code });
  }
}

async function send(method, path, body, signal) {
  const key = savedKey();
  const headers = { ...(key && { Authorization: `Bearer ${key}` }), ...(body && { "Content-Type": "application/json" }) };
  let reply;
  try {
    reply = await fetch(path, { method, headers, body: body && JSON.stringify(body), signal });
  } catch {
    throw new ApiError("The server cannot be reached.");
  }
  if (reply.ok) return reply;
  const { error } = await reply.json().catch(() => ({}));
  const message = error?.message ?? `The server answered ${reply.status}.`;
  if (reply.status === 401 && key === savedKey()) auth.dispatchEvent(new CustomEvent("refused", { detail: error }));
  throw new ApiError(message, reply.status, error?.code);
}

export const call = async (method, path, body) => (await send(method, path, body)).json();
export const list = async (path) => (await call("GET", path)).data;

/** The JSON payloads of a streamed reply. */
export async function* stream(path, body, signal) {
  const reader = (await send("POST", path, body, signal)).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new ApiError("The connection was lost before the reply ended.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const payload = JSON.parse(line.slice("data: ".length));
      if (payload.error) throw new ApiError(payload.error.message, 500, payload.error.code);
      yield payload;
    }
  }
}

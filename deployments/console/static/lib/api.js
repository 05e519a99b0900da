// Calls to the public API. Paths are relative, so the console also works below a route prefix.

const KEY = "rayloom.key";
// A server that is frozen accepts a connection and never answers it.
const READ_TIMEOUT_MS = 60_000;

/** Fires "refused", with an ApiError as its detail, when the saved key does not open the API. */
export const auth = new EventTarget();
export const savedKey = () => sessionStorage.getItem(KEY);

export function saveKey(key) {
  if (key) sessionStorage.setItem(KEY, key);
  else sessionStorage.removeItem(KEY);
}

/** `status` is 0 if no answer came. errors.js puts one of these into plain words. */
export class ApiError extends Error {
  constructor({ message, code = null, param = null }, status = 0, retryAfterS = null) {
    super(message);
    Object.assign(this, { code, param, status, retryAfterS });
  }
}

const noAnswer = (code) => new ApiError({ message: "The server does not answer.", code });

async function errorOf(reply) {
  const text = await reply.text().catch(() => "");
  const type = reply.headers.get("Content-Type") ?? "";
  let error = { message: `The server answered with status ${reply.status}.` };
  if (type.startsWith("application/json") && text) {
    // Lemonade's routes have only a `detail`.
    const body = JSON.parse(text);
    error = body.error ?? { message: body.detail ?? error.message };
  } else if (type.startsWith("text/plain") && text) {
    error = { message: text.trim() };
  }
  return new ApiError(error, reply.status, Number(reply.headers.get("Retry-After")) || null);
}

async function send(method, path, body, signal) {
  const key = savedKey();
  const headers = {};
  if (key) headers.Authorization = `Bearer ${key}`;
  if (body) headers["Content-Type"] = "application/json";
  let reply;
  try {
    reply = await fetch(path, { method, headers, body: body && JSON.stringify(body), signal });
  } catch (error) {
    if (error.name === "TimeoutError") throw noAnswer("timed_out");
    throw noAnswer(method === "GET" ? "unreachable" : "outcome_unknown");
  }
  if (reply.ok) return reply;
  const error = await errorOf(reply);
  const isRefused = error.status === 401 || error.code === "metrics_key";
  if (isRefused && key === savedKey()) {
    auth.dispatchEvent(new CustomEvent("refused", { detail: error }));
  }
  throw error;
}

function brokenOff() {
  throw noAnswer("connection_lost");
}

/** A request that changes something. It may take minutes, as a load does. */
export async function call(method, path, body) {
  const reply = await send(method, path, body);
  const isJson = reply.headers.get("Content-Type")?.startsWith("application/json");
  return isJson ? reply.json().catch(brokenOff) : null;
}

export async function read(path, timeoutMs = READ_TIMEOUT_MS) {
  const reply = await send("GET", path, undefined, AbortSignal.timeout(timeoutMs));
  return reply.json().catch(brokenOff);
}

export const list = async (path) => (await read(path)).data;
export const readFile = async (path) => (await send("GET", path)).blob().catch(brokenOff);

/** The JSON payloads of a streamed reply. */
export async function* stream(path, body, signal) {
  const reply = await send("POST", path, body, signal);
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { done, value } = await reader.read().catch(brokenOff);
    if (done) brokenOff();
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const payload = JSON.parse(line.slice("data: ".length));
      if (payload.error) throw new ApiError(payload.error, 500);
      yield payload;
    }
  }
}

/** A name as a part of a path. The server drops the space that keeps `.` from being a step. */
export const inPath = (name) => encodeURIComponent(/^\.\.?$/.test(name) ? ` ${name}` : name);

/** A path with those of the parameters that have a value. */
export function withQuery(path, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value);
  return `${path}?${new URLSearchParams(given)}`;
}

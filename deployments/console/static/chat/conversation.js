// One conversation: its messages, settings and draft, and the reply that is being written.
//
// A question is {role, text, images}. A reply is {role, text, reasoning} and what `describeReply`
// in reply.js needs.

import { stream } from "../lib/api.js";
import { explain } from "../lib/errors.js";
import { withoutNulls } from "../lib/fields.js";

const LONGEST_TITLE = 80;
const ADVICE = {
  model_load_failed: "Choose another model, or have an admin correct it on the Models page.",
};

// `crypto.randomUUID` does not exist over plain HTTP.
const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

/** Fires "change" when its messages change, and "token" when the last reply grows. */
export class Conversation extends EventTarget {
  id = newId();
  /** That of its first message, or empty if it has none. */
  title = "";
  updatedAt = Date.now();
  model = "";
  settings = {};
  draftText = "";
  draftImages = [];
  messages = [];
  /** Why the last request failed. */
  problem = "";
  /** Whether another tab is receiving its reply. */
  isRunningElsewhere = false;
  #request = null;

  get isRunningHere() {
    return this.#request !== null;
  }

  get isRunning() {
    return this.isRunningHere || this.isRunningElsewhere;
  }

  get isBlank() {
    return !this.title && !this.draft;
  }

  get draft() {
    if (!this.draftText.trim() && !this.draftImages.length) return null;
    return { role: "user", text: this.draftText, images: this.draftImages };
  }

  get summary() {
    const { id, title, updatedAt, model, settings, draftText } = this;
    return { id, title, updatedAt, model, settings, draftText };
  }

  get content() {
    const { id, messages, draftImages } = this;
    return { id, messages, draftImages };
  }

  /** The body of a chat request for these messages. */
  requestFor(messages) {
    const { system, ...sampling } = withoutNulls(this.settings);
    const opening = system ? [{ role: "system", content: system }] : [];
    return { model: this.model, messages: [...opening, ...messages.map(asSent)], ...sampling };
  }

  sendDraft() {
    const question = this.draft;
    this.draftText = "";
    this.draftImages = [];
    return this.ask(question, this.messages.length);
  }

  /** Puts the question at that position, in place of all from there on, and streams its reply. */
  async ask(question, position) {
    const before = this.messages;
    const asked = [...before.slice(0, position), question];
    const reply = { role: "assistant", text: "", reasoning: "", model: this.model };
    const request = new AbortController();
    this.#request = request;
    this.problem = "";
    this.#setMessages([...asked, reply]);
    try {
      await this.#receive(this.requestFor(asked), reply, request.signal);
    } catch (error) {
      reply.ending = request.signal.aborted ? "stopped" : "interrupted";
      // The sign-in form says why a key was refused.
      if (!request.signal.aborted && error.status !== 401) this.problem = explain(error, ADVICE);
    }
    this.#request = null;
    const gaveNothing = !reply.text && !reply.reasoning && !reply.tokens;
    if (gaveNothing && question !== before[position]) this.#returnToDraft(question);
    this.#setMessages(gaveNothing ? before : this.messages);
  }

  stop() {
    this.#request?.abort();
  }

  async #receive(request, reply, signal) {
    const body = { ...request, stream: true, stream_options: { include_usage: true } };
    const sentAt = performance.now();
    let finishReason = null;
    for await (const { choices, usage, model } of stream("v1/chat/completions", body, signal)) {
      const { content, reasoning_content: thought } = choices[0]?.delta ?? {};
      finishReason = choices[0]?.finish_reason ?? finishReason;
      reply.model = model ?? reply.model;
      reply.tokens = usage?.completion_tokens;
      if (!content && !thought) continue;
      reply.firstTokenMs ??= performance.now() - sentAt;
      reply.text += content ?? "";
      reply.reasoning += thought ?? "";
      this.dispatchEvent(new Event("token"));
    }
    reply.totalMs = performance.now() - sentAt;
    reply.ending = "finished";
    if (finishReason === "length") {
      reply.ending = reply.tokens === request.max_tokens ? "max_tokens" : "no_room";
    }
  }

  /** There the question can be changed and sent again. */
  #returnToDraft({ text, images }) {
    this.draftText = [text, this.draftText].filter(Boolean).join("\n");
    this.draftImages = [...images, ...this.draftImages];
  }

  #setMessages(messages) {
    this.messages = messages;
    this.title = messages.length ? titleOf(messages[0].text) : "";
    this.updatedAt = Date.now();
    this.dispatchEvent(new Event("change"));
  }
}

export const titleOf = (text) => text.trim().slice(0, LONGEST_TITLE).toWellFormed() || "An image";

function asSent({ role, text, images = [] }) {
  if (!images.length) return { role, content: text };
  const pictures = images.map((url) => ({ type: "image_url", image_url: { url } }));
  return { role, content: [...pictures, { type: "text", text }] };
}

// The Chat page. The conversation lives in this tab only.

import { list, stream } from "../api.js";
import { valuesOf } from "../dialogs.js";
import { byId, codeBlock, el, emptyState, redraw } from "../dom.js";
import { attachedImages, setImages } from "./attachments.js";
import { Reply } from "./reply.js";
import { asCurl, asPython } from "./snippets.js";

export const REFRESH_MS = 10_000;

const [picker, settings, log, input, error] = ["model", "settings", "log", "input", "error"].map((id) => byId(`chat-${id}`));
// There, Enter is the only way to start a line, and focus brings up a keyboard that covers the reply.
const byTouch = matchMedia("(pointer: coarse)").matches;
let messages = [];
let running = null;

export async function refresh() {
  const chosen = picker.value;
  const names = (await list("v1/models")).filter(({ task }) => (task ?? "generate") === "generate").map(({ id }) => id);
  // A conversation does not move to another model unasked.
  if (messages.length && chosen && !names.includes(chosen)) names.push(chosen);
  redraw(picker, names, () => {
    const current = picker.value;
    const options = names.map((name) => el("option", { value: name, selected: name === current }, name));
    return options.length ? options : el("option", { value: "" }, "No model");
  });
  showIfEmpty();
}

function showIfEmpty() {
  if (log.querySelector("article")) return;
  const hint = picker.value
    ? emptyState("Ask anything", byTouch ? "The conversation stays in this tab." : "Enter sends, and Shift+Enter starts a new line.")
    : emptyState("No model can chat", "An admin can load one on the ", el("a", { href: "#models" }, "Models"), " page.");
  if (hint.textContent !== log.textContent) log.replaceChildren(hint);
}

function draft() {
  const [text, images] = [input.value, attachedImages()];
  const pictures = images.map((url) => ({ type: "image_url", image_url: { url } }));
  const message = { role: "user", content: images.length ? [...pictures, { type: "text", text }] : text };
  return text.trim() || images.length ? { text, images, message } : null;
}

function requestFor(conversation) {
  const { system, ...sampling } = valuesOf(settings);
  const opening = system ? [{ role: "system", content: system }] : [];
  const given = Object.entries(sampling).filter(([, value]) => value !== null);
  return { model: picker.value, messages: [...opening, ...conversation], ...Object.fromEntries(given) };
}

function showSettings(shown) {
  settings.hidden = !shown;
  byId("chat-settings-toggle").ariaExpanded = shown;
}

function setRunning(controller) {
  const buttonHadFocus = [byId("chat-send"), byId("chat-stop")].includes(document.activeElement);
  running = controller;
  byId("chat-send").hidden = Boolean(running);
  byId("chat-stop").hidden = !running;
  if (buttonHadFocus && !byTouch) input.focus();
}

/** Follows the reply down, unless the reader has scrolled up. */
function keepingScrolled(change) {
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
  change();
  if (atEnd) log.scrollTop = log.scrollHeight;
}

async function send() {
  const asked = draft();
  if (running || !asked || !picker.value) return;
  if (!settings.checkValidity()) {
    showSettings(true);
    settings.reportValidity();
    return;
  }
  const [conversation, controller, reply] = [messages, new AbortController(), new Reply()];
  const pictures = asked.images.map((src) => el("img", { src, alt: "Your image" }));
  const question = el("article.user", { ariaLabel: "Your message" }, pictures, el("p", {}, asked.text));
  const body = { ...requestFor([...conversation, asked.message]), stream: true, stream_options: { include_usage: true } };
  conversation.push(asked.message);
  log.querySelector(".empty")?.remove();
  log.append(question, reply.element);
  log.scrollTop = log.scrollHeight;
  input.value = error.textContent = "";
  setImages([]);
  setRunning(controller);
  let ending = null;
  try {
    for await (const chunk of stream("v1/chat/completions", body, controller.signal)) {
      keepingScrolled(() => reply.add(chunk));
    }
  } catch (problem) {
    ending = controller.signal.aborted ? "Stopped" : "Interrupted";
    if (!controller.signal.aborted) error.textContent = problem.message;
  }
  setRunning(null);
  if (conversation !== messages) return; // a new chat has begun
  if (ending && reply.isEmpty) {
    // Nothing came of it, so the message goes back to where it can be changed and sent again.
    conversation.pop();
    for (const element of [question, reply.element]) element.remove();
    input.value = [asked.text, input.value].filter(Boolean).join("\n");
    setImages([...asked.images, ...attachedImages()]);
    showIfEmpty();
  } else {
    conversation.push({ role: "assistant", content: reply.text });
    keepingScrolled(() => reply.finish(ending));
  }
}

byId("chat-form").onsubmit = (event) => {
  event.preventDefault();
  send();
};
input.onkeydown = (event) => {
  if (event.key === "Escape") running?.abort();
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing && !byTouch) {
    event.preventDefault();
    send();
  }
};
byId("chat-stop").onclick = () => running?.abort();
byId("chat-settings-toggle").onclick = () => showSettings(settings.hidden);
byId("chat-clear").onclick = () => {
  running?.abort();
  messages = [];
  error.textContent = "";
  log.replaceChildren();
  showIfEmpty();
  if (!byTouch) input.focus();
};
byId("chat-code").onclick = () => {
  // The next request if one is being written, and otherwise the last.
  const sent = messages.slice(0, messages.findLastIndex(({ role }) => role === "user") + 1);
  const shown = draft() ? [...messages, draft().message] : sent;
  const body = requestFor(shown.length ? shown : [{ role: "user", content: "Hello" }]);
  byId("code-blocks").replaceChildren(codeBlock(asCurl(body), "curl"), codeBlock(asPython(body), "Python"));
  byId("code-dialog").showModal();
  byId("code-dialog").scrollTop = 0;
};

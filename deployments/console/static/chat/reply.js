// One reply in the chat: its reasoning, its text, its speed, and what can be done with it.

import { el, setText } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { button, copyButton } from "../lib/widgets.js";
import { markdownView } from "./markdown.js";

const ENDINGS = {
  finished: "",
  stopped: "Stopped",
  interrupted: "Interrupted",
  max_tokens: "Cut off at Max tokens, which you can raise in Settings",
  no_room: "Cut off at the model's limit. Ask it to go on, or start a new chat",
};

function describeReply({ ending, model, tokens, firstTokenMs, totalMs }) {
  // A reply has no ending if the page was closed in the middle of it.
  const facts = [ENDINGS[ending ?? "interrupted"], model];
  if (tokens) facts.push(plural(tokens, "token"));
  if (tokens > 1 && firstTokenMs) {
    const writingS = Math.max(totalMs - firstTokenMs, 1) / 1000;
    facts.push(`${((tokens - 1) / writingS).toFixed(1)} tokens/s`);
  }
  if (firstTokenMs) facts.push(`first token in ${Math.round(firstTokenMs)} ms`);
  return facts.filter(Boolean).join(" · ");
}

function describeProgress({ text, reasoning }) {
  if (text) return "Writing…";
  return reasoning ? "Thinking…" : "Waiting for the model…";
}

/** Adds to the text that is there, so that a selection in it stays. */
function grow(element, text) {
  element.append(text.slice(element.textContent.length));
  element.normalize();
}

export class ReplyView {
  #reply;
  #reasoning = el("div", { dir: "auto" });
  #folded = el("details", {}, el("summary", {}, "Reasoning"), this.#reasoning);
  #rendered = el("div.markdown");
  #showMarkdown = markdownView(this.#rendered);
  #raw = el("div.raw", { dir: "auto", hidden: true });
  #facts = el("p.hint");
  #rawButton = button("Raw", () => this.#showRaw(this.#raw.hidden), { className: "quiet" });
  #retryButton;

  constructor(reply, retry) {
    this.#reply = reply;
    this.#retryButton = button("Retry", retry, { className: "quiet again" });
    this.#rawButton.ariaPressed = "false";
    const select = () => {
      this.#showRaw(true);
      getSelection().selectAllChildren(this.#raw);
    };
    const copy = copyButton(() => reply.text, select);
    const footer = el("footer", {}, this.#facts, copy, this.#rawButton, this.#retryButton);
    const parts = [this.#folded, this.#rendered, this.#raw, footer];
    this.element = el("article.assistant", { ariaLabel: "Reply" }, parts);
  }

  update(isBeingWritten) {
    const reply = this.#reply;
    this.#folded.hidden = !reply.reasoning;
    grow(this.#reasoning, reply.reasoning);
    grow(this.#raw, reply.text);
    try {
      this.#showMarkdown(reply.text);
    } catch (error) {
      // A model that repeats "> " nests quotes deeper than the stack goes.
      if (!(error instanceof RangeError)) throw error;
      this.#showRaw(true);
    }
    setText(this.#facts, isBeingWritten ? describeProgress(reply) : describeReply(reply));
    this.element.ariaBusy = String(isBeingWritten);
  }

  #showRaw(isRaw) {
    this.#raw.hidden = !isRaw;
    this.#rendered.hidden = isRaw;
    this.#rawButton.ariaPressed = String(isRaw);
  }
}

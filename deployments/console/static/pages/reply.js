// One reply in the chat, as it streams: its reasoning, its text and its speed.

import { el } from "../dom.js";
import { markdownView } from "../markdown.js";

export class Reply {
  text = "";
  #reasoning = el("div");
  #folded = el("details", { hidden: true }, el("summary", {}, "Reasoning"), this.#reasoning);
  #body = el("div.markdown");
  #footer = el("p.hint", {}, "Waiting for the model…");
  #show = markdownView(this.#body);
  #sentAt = performance.now();
  #firstAt = null;
  #tokens = 0;
  #finishReason = null;
  element = el("article.assistant", { ariaLabel: "Reply", ariaBusy: true }, this.#folded, this.#body, this.#footer);

  get isEmpty() {
    return !this.text && this.#folded.hidden;
  }

  add({ choices: [choice], usage }) {
    this.#tokens = usage?.completion_tokens ?? this.#tokens;
    this.#finishReason = choice?.finish_reason ?? this.#finishReason;
    const { content, reasoning_content: thought } = choice?.delta ?? {};
    if (!content && !thought) return;
    this.#firstAt ??= performance.now();
    this.#footer.textContent = content ? "Writing…" : "Thinking…";
    if (thought) {
      this.#folded.hidden = false;
      this.#reasoning.append(thought);
    }
    if (content) this.#show((this.text += content));
  }

  /** `ending` says why it was cut short, if it was. */
  finish(ending) {
    const facts = [ending ?? (this.#finishReason === "length" && "Reached the token limit")];
    if (this.#tokens) facts.push(`${this.#tokens} token${this.#tokens === 1 ? "" : "s"}`);
    if (this.#firstAt) {
      const seconds = (performance.now() - this.#firstAt) / 1000;
      if (this.#tokens > 1) facts.push(`${((this.#tokens - 1) / Math.max(seconds, 0.001)).toFixed(1)} tokens/s`);
      facts.push(`first token in ${Math.round(this.#firstAt - this.#sentAt)} ms`);
    }
    this.#footer.textContent = facts.filter(Boolean).join(" · ");
    this.element.ariaBusy = false;
  }
}

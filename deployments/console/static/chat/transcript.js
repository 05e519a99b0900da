// The messages of the open conversation.

import { byId, el } from "../lib/dom.js";
import { button } from "../lib/widgets.js";
import { ReplyView } from "./reply.js";

const NEAR_THE_END_PX = 40;
const log = byId("chat-log");

// A hidden element cannot tell where it was scrolled to, so that is kept here.
let isFollowing = true;
let position = 0;

function notePosition() {
  if (!log.clientHeight) return;
  position = log.scrollTop;
  isFollowing = log.scrollHeight - position - log.clientHeight < NEAR_THE_END_PX;
}

/** Goes to the end of the conversation, unless the reader has scrolled up. */
export function restorePosition() {
  log.scrollTop = isFollowing ? log.scrollHeight : position;
}

log.addEventListener("scroll", notePosition);
log.addEventListener("load", restorePosition, { capture: true });
new ResizeObserver(restorePosition).observe(log);

function questionView(question, edit) {
  const pictures = question.images.map((src) => el("img", { src, alt: "Your image" }));
  const message = el("article.user", { ariaLabel: "Your message" }, pictures);
  message.append(el("p", { dir: "auto" }, question.text));
  const element = el(
    "div.question",
    {},
    button("Edit", edit, { className: "quiet again" }),
    message,
  );
  return { element, update() {} };
}

export class Transcript {
  #askAgain;
  #shownId = null;
  /** The message and the view of each of the log's children. */
  #shown = [];

  /** `askAgain` has `edit` and `retry`, which are given the position of a question. */
  constructor(askAgain) {
    this.#askAgain = askAgain;
  }

  /** `placeholder` is shown in place of an empty conversation. */
  show(conversation, placeholder) {
    const { id, messages, isRunning } = conversation;
    const firstChanged = this.#shown.findIndex(({ message }, at) => message !== messages[at]);
    if (firstChanged >= 0) this.#shown.length = firstChanged;
    const isNewReply = conversation.isRunningHere && messages.length > this.#shown.length;
    if (id !== this.#shownId || isNewReply) isFollowing = true;
    this.#shownId = id;

    while (log.children.length > this.#shown.length) log.lastChild.remove();
    for (const message of messages.slice(this.#shown.length)) {
      const view = this.#viewOf(message, this.#shown.length);
      view.update(false);
      this.#shown.push({ message, view });
      log.append(view.element);
    }
    if (!messages.length) log.append(placeholder);
    log.classList.toggle("running", isRunning);
    this.#shown.at(-1)?.view.update(isRunning);
    restorePosition();
  }

  showNewTokens() {
    // The reader may have scrolled up since the last scroll event.
    if (log.scrollTop < position) notePosition();
    this.#shown.at(-1).view.update(true);
    if (isFollowing) restorePosition();
  }

  #viewOf(message, at) {
    if (message.role === "user") return questionView(message, () => this.#askAgain.edit(at));
    return new ReplyView(message, () => this.#askAgain.retry(at - 1));
  }
}

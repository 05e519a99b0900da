// The list of conversations. On a narrow screen it takes the place of the open one, on request.

import { confirmThen } from "../lib/dialogs.js";
import { byId, el, redraw } from "../lib/dom.js";
import { dateAndTime } from "../lib/format.js";
import { button, hint } from "../lib/widgets.js";
import { focusMessageBox } from "./composer.js";
import { titleOf } from "./conversation.js";

const toggle = byId("chat-list-toggle");

export function showList(isShown) {
  byId("page-chat").classList.toggle("listing-chats", isShown);
  toggle.ariaExpanded = String(isShown);
}

toggle.onclick = () => showList(toggle.ariaExpanded === "false");

function item(library, conversation) {
  const title = conversation.title || titleOf(conversation.draftText);
  const open = async () => {
    await library.open(conversation);
    showList(false);
    focusMessageBox();
  };
  const remove = () => {
    const text = `“${title}” will be deleted from this browser, for good.`;
    confirmThen("Delete", "this chat", text, () => library.remove(conversation), { isLocal: true });
  };
  const ariaCurrent = conversation === library.current ? "true" : null;
  return el(
    "li",
    { "data-key": conversation.id },
    button(title, open, { className: "quiet title", dir: "auto", ariaCurrent }),
    button("×", remove, { className: "quiet", ariaLabel: `Delete ${title}`, title: "Delete" }),
    hint(conversation.isRunning ? "Being answered" : dateAndTime(conversation.updatedAt / 1000)),
  );
}

export function drawList(library) {
  const items = library.all.filter((each) => !each.isBlank).map((each) => item(library, each));
  const note = hint("Chats are kept in this browser, apart for each key.");
  redraw(byId("chat-list"), el("ul", {}, items), note);
}

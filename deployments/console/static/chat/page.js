// The Chat page.

import { list } from "../lib/api.js";
import { openForm, showDialog } from "../lib/dialogs.js";
import { byId, el, setOptions } from "../lib/dom.js";
import { longText, number, wholeNumber } from "../lib/fields.js";
import { caller, session } from "../lib/session.js";
import { codeBlock, emptyState } from "../lib/widgets.js";
import { byTouch, Composer, focusMessageBox } from "./composer.js";
import { Library } from "./library.js";
import { drawList, showList } from "./list.js";
import { asCurl, asPython } from "./snippets.js";
import { restorePosition, Transcript } from "./transcript.js";

export const REFRESH_MS = 10_000;
const LARGEST_SEED = Number.MAX_SAFE_INTEGER;

const picker = byId("chat-model");
const library = new Library();
const transcript = new Transcript({ edit, retry });
const composer = new Composer(library, drawDraft);
let loading = null;
/** The models that can chat, by name. Null until the server has said. */
let models = null;

session.addEventListener("signin", async () => {
  loading ??= library.load(caller().id);
  const owner = caller().id;
  await loading;
  library.handOver(owner);
});

export function enter() {
  restorePosition();
  focusMessageBox();
}

export async function refresh() {
  // A model that has never been loaded has no task yet.
  const chatting = (await list("v1/models")).filter(({ task }) => !task || task === "generate");
  models = new Map(chatting.map((model) => [model.id, model]));
  await loading;
  draw();
}

function draw() {
  drawPicker();
  transcript.show(library.current, placeholder());
  drawDraft();
}

function drawDraft() {
  const model = models?.get(library.current.model);
  composer.show(model ? model.takes_images : false);
  drawList(library);
}

function drawPicker() {
  const conversation = library.current;
  const names = [...(models?.keys() ?? [])];
  // A conversation does not move to another model unasked.
  if (models && !models.has(conversation.model) && !conversation.messages.length) {
    conversation.model = names[0] ?? "";
  }
  const options = names.map((name) => [name, name]);
  if (!names.includes(conversation.model)) {
    const text = models ? `${conversation.model} (not available)` : conversation.model;
    options.push([conversation.model, conversation.model ? text : "No model"]);
  }
  setOptions(picker, options, conversation.model);
}

function placeholder() {
  if (!models) return el("div");
  if (!models.size) {
    const link = el("a", { href: "#models" }, "Models");
    const advice = caller()?.admin ? ["Load one on the ", link, " page."] : "Ask an admin for one.";
    return emptyState("No model can chat", advice);
  }
  const help = byTouch ? "" : "Enter sends, and Shift+Enter starts a new line.";
  return emptyState("Ask anything", help);
}

/** An earlier question is asked again in a new conversation, so that later ones are not lost. */
async function askAgain(question, position) {
  let conversation = library.current;
  if (conversation.isRunning) return;
  const replyEnd = position + 2;
  if (replyEnd < conversation.messages.length) {
    conversation = await library.startNew(conversation.messages.slice(0, replyEnd));
  }
  conversation.ask(question, position);
  focusMessageBox();
}

function retry(position) {
  askAgain(library.current.messages[position], position);
}

function edit(position) {
  const question = library.current.messages[position];
  const required = !question.images.length;
  openForm({
    title: "Edit your message",
    fields: [longText("text", "New text", { rows: 6, required, spellcheck: true })],
    initial: question,
    verb: "Send",
    isLocal: true,
    submit:
      ({ text }) =>
      () =>
        askAgain({ ...question, text: text ?? "" }, position),
  });
}

function openSettings() {
  const conversation = library.current;
  const placeholder = "The model's";
  const dialog = openForm({
    title: "Settings of this chat",
    fields: [
      longText("system", "System prompt", { rows: 3, spellcheck: true }),
      number("temperature", "Temperature", { max: 2, placeholder }),
      number("top_p", "Top p", { max: 1, placeholder }),
      wholeNumber("max_tokens", "Max tokens", { placeholder }),
      wholeNumber("seed", "Seed", { min: -LARGEST_SEED, max: LARGEST_SEED, placeholder: "Random" }),
    ],
    initial: conversation.settings,
    isLocal: true,
    submit(settings) {
      conversation.settings = settings;
      library.saveSummary(conversation);
    },
  });
  dialog.addEventListener("close", focusMessageBox);
}

/** Shows the next request if one is being written, and otherwise the last. */
function showCode() {
  const { messages, draft } = library.current;
  let shown = draft ? [...messages, draft] : messages.slice(0, -1);
  if (!shown.length) shown = [{ role: "user", text: "Hello" }];
  const body = library.current.requestFor(shown);
  const blocks = [codeBlock(asCurl(body), "curl"), codeBlock(asPython(body), "Python")];
  showDialog("This request as code", blocks, "roomy");
}

library.addEventListener("change", draw);
library.addEventListener("token", () => transcript.showNewTokens());
picker.onchange = () => {
  library.current.model = picker.value;
  library.saveSummary(library.current);
  draw();
};
byId("chat-settings").onclick = openSettings;
byId("chat-code").onclick = showCode;
byId("chat-new").onclick = async () => {
  await library.startNew();
  showList(false);
  focusMessageBox();
};

// All keys' batches, with their progress.

import { choicesOf, readAllKeys } from "../keys/choices.js";
import { call } from "../lib/api.js";
import { confirmThen } from "../lib/dialogs.js";
import { byId, el, redraw, setOptions } from "../lib/dom.js";
import { count, dateAndTime, money } from "../lib/format.js";
import { Pager } from "../lib/pager.js";
import { refreshNow } from "../lib/polling.js";
import {
  badge,
  hint,
  nameAndId,
  progress,
  rowButton,
  tableCard,
  userText,
} from "../lib/widgets.js";

const TONES = {
  validating: "busy",
  in_progress: "busy",
  cancelling: "busy",
  completed: "good",
  failed: "bad",
  expired: "bad",
};
const keyPicker = byId("batches-key");
const onlyActive = byId("batches-active");
const pager = new Pager("admin/batches", 20);
const keyNames = new Map();

export async function refreshBatches() {
  const batches = await pager.read({ key_id: keyPicker.value, active: onlyActive.checked });
  const unknown = batches.map((batch) => batch.key_id).filter((id) => !keyNames.has(id));
  if (unknown.length || !keyPicker.options.length) await readKeyNames(unknown);
  const shown = batches.length
    ? tableCard(COLUMNS, batches, ({ id }) => id)
    : hint("None. Clients start batches with the Batch API.");
  redraw(byId("batches-list"), shown, pager.buttons());
}

async function readKeyNames(wantedIds) {
  const keys = await readAllKeys();
  // A key from the environment may be gone for good, and is then not looked for again.
  for (const id of wantedIds) keyNames.set(id, id);
  for (const { id, name } of keys) keyNames.set(id, name);
  setOptions(keyPicker, choicesOf(keys, "All keys", keyPicker.value));
}

function stateOf({ status, waiting_for: waitingFor, errors }) {
  return [
    badge(status.replace("_", " "), TONES[status] ?? "plain"),
    waitingFor && hint(`Waiting: ${waitingFor}`),
    errors && el("div.problem", {}, `${errors.data[0].message} Its owner must send it again.`),
  ];
}

function progressOf({ request_counts: { total, completed, failed } }) {
  if (!total) return "–";
  const text = `${count(completed + failed)} of ${count(total)} lines`;
  return [progress(text, completed + failed, total), failed > 0 && hint(`${count(failed)} failed`)];
}

function cancelButton({ id, status }) {
  if (!["validating", "in_progress"].includes(status)) return null;
  const cancel = async () => {
    await call("POST", `admin/batches/${id}/cancel`);
  };
  const text = "Its remaining lines will not be run. The results so far are kept.";
  return rowButton("Stop", id, () => confirmThen("Stop", "this batch", text, cancel));
}

const COLUMNS = [
  {
    title: "Batch",
    cell: (batch) => nameAndId(dateAndTime(batch.created_at), batch.id),
    className: "whole",
  },
  { title: "Key", cell: (batch) => userText(keyNames.get(batch.key_id)) },
  { title: "Model", cell: (batch) => userText(batch.model) },
  { title: "State", cell: stateOf },
  { title: "Progress", cell: progressOf },
  { title: "Cost", cell: (batch) => money(batch.cost), className: "amount" },
  { title: "Actions", cell: cancelButton, className: "controls" },
];

keyPicker.onchange = refreshNow;
onlyActive.onchange = refreshNow;

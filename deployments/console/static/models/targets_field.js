// The field of an alias's targets: a row for each, with its weight and the share that this gives.

import { el } from "../lib/dom.js";
import { choice, elementsOf, number, readAll, writeAll } from "../lib/fields.js";
import { button } from "../lib/widgets.js";

export function percentages(targets) {
  const total = targets.reduce((sum, { weight }) => sum + weight, 0);
  return targets.map(({ weight }) => (total ? Number(((100 * weight) / total).toFixed(1)) : 0));
}

export function targetsField(modelNames) {
  let rows = [];
  const list = el("div.targets");
  const read = () => rows.map(({ fields }) => readAll(fields));

  function showShares() {
    percentages(read()).forEach((share, at) => (rows[at].share.textContent = `${share}%`));
  }

  function addRow(target) {
    const fields = [
      choice(
        "model",
        "Target",
        modelNames.map((name) => [name, name]),
      ),
      number("weight", "Weight", { required: true }),
    ];
    writeAll(fields, target);
    const remove = () => {
      rows = rows.filter((row) => row.fields !== fields);
      element.remove();
      addButton.focus();
      showShares();
    };
    const share = el("span.share");
    const removeButton = button("×", remove, { className: "quiet", ariaLabel: "Remove target" });
    const element = el("div", {}, elementsOf(fields), share, removeButton);
    rows.push({ fields, share });
    list.append(element);
    showShares();
    return fields[0].control;
  }

  const addButton = button("Add target", () => {
    const unused = modelNames.find((name) => read().every(({ model }) => model !== name));
    addRow({ model: unused, weight: 1 }).focus();
  });
  const write = (targets) => (targets ?? [{ weight: 1 }]).forEach(addRow);
  const element = el("div.wide", { oninput: showShares }, list, addButton);
  return { name: "targets", label: "Targets", element, control: addButton, read, write };
}

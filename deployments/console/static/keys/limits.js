// The limits that keys and teams both have: as fields of a form, and as cells of a table.

import { el } from "../lib/dom.js";
import { checkbox, choice, lines, nested, number, wholeNumber } from "../lib/fields.js";
import { count, money } from "../lib/format.js";
import { hint, progress, userText } from "../lib/widgets.js";

function budgetField(placeholder) {
  const amount = number("amount", "Budget", { placeholder });
  const period = choice("period", "Budget period", [
    ["month", "Each month (UTC)"],
    ["day", "Each day (UTC)"],
  ]);
  const field = nested("budget", "Budget", [amount, period]);
  return { ...field, read: () => (amount.read() === null ? null : field.read()) };
}

/** An empty list allows no model, which an empty box cannot tell from having no list. */
function modelsField(placeholder) {
  const names = lines("models", "Models", { placeholder });
  const none = checkbox("no_models", "Allow no model at all");
  const showChoice = () => (names.control.disabled = none.read());
  none.control.onchange = showChoice;
  return {
    ...names,
    element: el("div.parts", {}, names.element, none.element),
    read: () => (none.read() ? [] : names.read()),
    write(models) {
      names.write(models);
      none.write(models?.length === 0);
      showChoice();
    },
  };
}

/** `placeholder` says what an empty field means. */
export function limitFields(placeholder) {
  return [
    budgetField(placeholder),
    wholeNumber("requests_per_minute", "Requests a minute", { placeholder }),
    wholeNumber("max_concurrent", "Requests at once", { placeholder }),
    wholeNumber("tokens_per_minute", "Tokens a minute", { placeholder }),
    wholeNumber("tokens_per_day", "Tokens a day", { placeholder }),
    number("storage_mb", "Storage in MiB", { placeholder }),
    number("weight", "Share of a busy model", { placeholder: "1" }),
    modelsField(placeholder),
  ];
}

/** A weight cannot be cleared, so an emptied field stands for the default. */
export const withDefaultWeight = (values) =>
  values.weight === null ? { ...values, weight: 1 } : values;

export function describeLimits(holder, whenNone) {
  const { models, weight } = holder;
  const amounts = {
    requests_per_minute: "requests a minute",
    max_concurrent: "at once",
    tokens_per_minute: "tokens a minute",
    tokens_per_day: "tokens a day",
    storage_mb: "MiB of storage",
  };
  const limits = Object.entries(amounts)
    .filter(([name]) => holder[name])
    .map(([name, unit]) => `${count(holder[name])} ${unit}`);
  if (models) limits.push(["Models: ", userText(models.join(", ") || "none")]);
  if (weight !== 1) limits.push(`Share ${weight}`);
  return limits.length ? limits.map((text) => el("div", {}, text)) : hint(whenNone);
}

export function describeBudget({ budget, budget_remaining: remaining }) {
  if (remaining === null) return hint("None");
  if (!budget) return [`${money(remaining)} left`, hint("of the server's default")];
  const period = budget.period === "day" ? "today" : "this month";
  const text = `${money(remaining)} of ${money(budget.amount)} left ${period}`;
  return progress(text, remaining, budget.amount || 1);
}

// The Models page.

import { byId, redraw } from "../lib/dom.js";
import { add } from "./actions.js";
import { drawAdapters } from "./adapters.js";
import { drawAliases } from "./aliases.js";
import { modelCard } from "./card.js";
import { listing, readListing } from "./listing.js";

export const REFRESH_MS = 1500;

export async function refresh() {
  await readListing();
  redraw(byId("models-list"), listing.models.map(modelCard));
  drawAliases();
  drawAdapters();
}

byId("models-add").onclick = add;

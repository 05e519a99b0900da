// The models, adapters and aliases as they were last read.

import { list } from "../lib/api.js";
import { shortHash, size } from "../lib/format.js";

export const listing = { models: [], adapters: [], aliases: [] };

export async function readListing() {
  const paths = ["admin/models", "admin/adapters", "admin/aliases"];
  const [models, adapters, aliases] = await Promise.all(paths.map(list));
  Object.assign(listing, { models, adapters, aliases });
}

/** What a model is busy with, as text and perhaps a `value` out of `max`. Null if with nothing. */
export function activityOf({ state, download, rollout }) {
  if (download && download.bytes_done < download.bytes_total) {
    const { bytes_done: value, bytes_total: max } = download;
    return { text: `Downloading: ${size(value)} of ${size(max)}`, value, max };
  }
  if (rollout?.state === "rolling") {
    const { version, replicas_done: value, replicas_total: max } = rollout;
    const text = `Rolling out version ${shortHash(version)}: ${value} of ${max} replicas`;
    return { text, value, max };
  }
  if (state === "loading") return { text: "Starting a replica" };
  if (state === "draining") return { text: "Letting requests finish" };
  return null;
}

export function describeWaitFor(name) {
  const model = listing.models.find((each) => each.name === name);
  return (model && activityOf(model)?.text) ?? "Waiting for the model";
}

/** A sentence on the aliases that lead to a model or to its adapters. Empty if there are none. */
export function aliasWarning(name) {
  const adapters = listing.adapters.filter(({ model }) => model === name);
  const affected = new Set([name, ...adapters.map((adapter) => adapter.name)]);
  const leadsThere = ({ targets, fallbacks }) =>
    [...targets.map(({ model }) => model), ...fallbacks].some((each) => affected.has(each));
  const names = listing.aliases.filter(leadsThere).map((alias) => alias.name);
  return names.length ? `These aliases lead to it, so edit them first: ${names.join(", ")}.` : "";
}

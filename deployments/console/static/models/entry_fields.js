// The fields of a model's entry, and of a load. docs/reference/configuration.md describes each.

import {
  checkbox,
  choice,
  folded,
  longText,
  nested,
  number,
  text,
  wholeNumber,
} from "../lib/fields.js";

const THE_MODELS = { placeholder: "The model's" };
const NONE = { placeholder: "None" };
const AUTOMATIC = { placeholder: "Automatic" };

export function replicaFields(options = {}) {
  return [
    wholeNumber("min_replicas", "Fewest replicas", { min: 0, help: "0 lets it sleep", ...options }),
    wholeNumber("max_replicas", "Most replicas", options),
  ];
}

const lengthFields = (options) => [
  wholeNumber("max_prompt_tokens", "Longest prompt in tokens", options),
  wholeNumber("max_generation_tokens", "Longest reply in tokens", options),
];

export function loadFields() {
  const asInEntry = { placeholder: "As in its entry" };
  return [
    ...replicaFields(asInEntry),
    ...lengthFields(asInEntry),
    checkbox(
      "opens_thinking",
      "Its replies begin inside <think>, though its template does not show it",
    ),
  ];
}

export function nameField() {
  const placeholder = "HuggingFaceTB/SmolLM2-135M-Instruct";
  return text("name", "Name", { wide: true, required: true, placeholder });
}

/** All but the name and the adapters. */
export function entryFields() {
  const placeholder = "If not the name: a repository, a folder or a GGUF file";
  return [
    text("source", "Source", { wide: true, placeholder }),
    text("revision", "Revision", { placeholder: "The main branch" }),
    choice("load", "When to load", [
      ["startup", "Now and at every start"],
      ["on_demand", "On the first request"],
      ["manual", "When told to"],
    ]),
    ...replicaFields(AUTOMATIC),
    folded("Hardware", hardwareFields()),
    folded("Prompts and replies", promptFields()),
    folded("Batching and scaling", batchingFields()),
    folded("Price of a million tokens", [priceField()]),
  ];
}

const hardwareFields = () => [
  number("num_gpus", "GPUs for each replica", { placeholder: "One, if there are any" }),
  text("accelerator_type", "Kind of GPU", { placeholder: "Any, or such as H100" }),
  wholeNumber("tensor_parallel", "Ranks that divide the model", {
    placeholder: "One for each GPU",
  }),
  choice("quantization", "Weights", [
    ["none", "As stored"],
    ["int8", "int8"],
    ["bfloat16", "bfloat16, on a CPU"],
  ]),
  number("num_cpus", "CPUs to reserve", { placeholder: "0" }),
  wholeNumber("num_threads", "Threads", AUTOMATIC),
  number("kv_cache_gb", "KV cache in GiB", AUTOMATIC),
  choice("kv_cache_dtype", "KV cache precision", [
    ["auto", "Full"],
    ["fp8", "FP8, on a GPU"],
  ]),
];

const promptFields = () => [
  wholeNumber("max_context", "Context in tokens", { min: 2, ...THE_MODELS }),
  choice("truncation", "A prompt that is too long", [
    ["disabled", "Is refused"],
    ["auto", "Is cut"],
  ]),
  ...lengthFields(NONE),
  nested("sampling", "Sampling", [
    number("temperature", "Temperature", THE_MODELS),
    number("top_p", "Top p", THE_MODELS),
    wholeNumber("top_k", "Top k", { min: -1, ...THE_MODELS }),
    number("min_p", "Min p", THE_MODELS),
    number("repetition_penalty", "Repetition penalty", THE_MODELS),
  ]),
  longText("chat_template", "Chat template", { help: "Jinja, or a file's path", ...THE_MODELS }),
  checkbox("images", "Take images, if the model can", true),
];

const batchingFields = () => [
  wholeNumber("max_batch_size", "Replies at once in a replica", { placeholder: "64" }),
  wholeNumber("max_queued_requests", "Requests queued in a replica", {
    min: 0,
    placeholder: "256",
  }),
  number("target_ongoing_requests", "Requests that call for a replica", { placeholder: "16" }),
  number("scale_down_after_s", "Seconds before scaling down", { placeholder: "300" }),
  wholeNumber("max_step_tokens", "Tokens in a step", AUTOMATIC),
  wholeNumber("max_loaded_adapters", "Adapters in memory", { placeholder: "16" }),
  choice("speculation", "Guess tokens ahead", [
    ["auto", "Where it is known to help"],
    ["always", "Always"],
    ["none", "Never"],
  ]),
  text("draft_model", "Draft model", NONE),
];

const priceField = () =>
  nested("price", "Price", [
    number("input", "Input price", { placeholder: "0" }),
    number("cached_input", "Cached input price", { placeholder: "As for input" }),
    number("output", "Output price", { placeholder: "0" }),
  ]);

"""Tiny GGUF files that llama.cpp's tools wrote, the models that they hold, and altered copies.

`scripts/drill gguf_files` writes the files anew, which a change to `MODELS` calls for.
"""

import json
from pathlib import Path

from tests.support import described, models

FOLDER = Path(__file__).parent / "data" / "gguf"
VOCABULARY = 352

_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "tie_word_embeddings": True,
}
_YARN = {
    "rope_type": "yarn",
    "rope_theta": 100.0,
    "factor": 64.0,
    "original_max_position_embeddings": 8,
}
_LLAMA3_ROPE = _YARN | {
    "rope_type": "llama3",
    "original_max_position_embeddings": 32,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
}
_EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_QWEN3_5 = described.QWEN3_5 | {
    "num_hidden_layers": 2,
    "head_dim": 16,
    # With three value heads for each of two key heads, the file's order is not its own inverse.
    "linear_num_value_heads": 6,
    "linear_value_head_dim": 16,
    "rope_parameters": described.QWEN3_5["rope_parameters"] | {"mrope_section": [2, 1, 1]},
}
_GEMMA3 = {
    "num_hidden_layers": 6,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "query_pre_attn_scalar": 16,
    "sliding_window": 8,
    "final_logit_softcapping": 3.0,
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "rope_theta": 1000.0, "factor": 8.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
    },
}

MODELS = {
    "llama": {"attention_bias": True, "mlp_bias": True, "rope_parameters": _LLAMA3_ROPE},
    "mistral": {"tie_word_embeddings": False},
    "mixtral": {"num_local_experts": 3, "num_experts_per_tok": 2},
    "ministral3": {
        "rope_parameters": _YARN
        | {"llama_4_scaling_beta": 0.3, "mscale": 1.0, "mscale_all_dim": 1.0}
    },
    "qwen2": {"rope_parameters": _YARN},
    "qwen3": {},
    "qwen3_moe": _EXPERTS | {"norm_topk_prob": True},
    "qwen3_5_text": _QWEN3_5,
    "qwen3_5_moe_text": _QWEN3_5 | _EXPERTS | {"shared_expert_intermediate_size": 64},
    "gemma3_text": _GEMMA3,
}
"""By `model_type`. Each is saved in F16."""


def path_of(name):
    return FOLDER / f"{name}.gguf"


def original(name, **settings):
    """The transformers model that a file was converted from. F16 holds its weights exactly."""
    model = models.tiny(name, **_SIZES | MODELS[name] | settings)
    for parameter in model.parameters():
        parameter.copy_(parameter.half())
    return model


def contents(path):
    """Returns a file's metadata, and its tensors as (data, type), read by the gguf library."""
    import gguf

    reader = gguf.GGUFReader(path)
    fields = [each for each in reader.fields.values() if not each.name.startswith("GGUF.")]
    metadata = {each.name: each.contents() for each in fields}
    return metadata, {each.name: (each.data, each.tensor_type) for each in reader.tensors}


def write(path, metadata, tensors, **options):
    """Writes what `contents` returns. `split_max_tensors` makes a split set of it."""
    import gguf

    writer = gguf.GGUFWriter(path, metadata["general.architecture"], **options)
    for key, value in metadata.items():
        if key != "general.architecture":
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, (data, tensor_type) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def smol_metadata():
    """SmolLM2's settings and tokenizer, as the converter writes them."""
    from gguf import TokenType

    folder = Path(models.folder(models.SMOL))
    config = json.loads((folder / "config.json").read_text())
    whole = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = whole["model"]["vocab"]
    added = {token["content"] for token in whole["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    return {
        "general.architecture": "llama",
        "llama.block_count": config["num_hidden_layers"],
        "llama.context_length": config["max_position_embeddings"],
        "llama.embedding_length": config["hidden_size"],
        "llama.feed_forward_length": config["intermediate_size"],
        "llama.attention.head_count": config["num_attention_heads"],
        "llama.attention.head_count_kv": config["num_key_value_heads"],
        "llama.attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "llama.rope.freq_base": float(config["rope_theta"]),
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [
            int(TokenType.CONTROL if token in added else TokenType.NORMAL) for token in tokens
        ],
        "tokenizer.ggml.merges": whole["model"]["merges"],
        "tokenizer.ggml.bos_token_id": config["bos_token_id"],
        "tokenizer.ggml.eos_token_id": config["eos_token_id"],
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.chat_template": models.tokenizer(models.SMOL).chat_template,
    }


TEXTS = [
    "Hello, world! It's 12345.678 o'clock; WE'LL see.",
    "two  spaces,   three and\ta tab \n\n\nnew lines\r\n",
    "def f(x):\n        return x**2  # ok/\n" + " " * 21 + "end ",
    "naïve café, 龘 日本語, Привет, नमस्ते, 🦩🦩 and \x00\x7f",
    "camelCaseWords HTTPServer 1000000 a1b22c333",
]
"""Texts on which tokenizers of different kinds disagree."""

"""Writes the tests' GGUF files with llama.cpp's tools: `scripts/drill gguf_files LLAMA_CPP`.

LLAMA_CPP is llama.cpp's source folder, for its converter. That needs the sentencepiece package.
llama-quantize must be on the PATH.
"""

import argparse
import json
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from unittest import mock

import sentencepiece
from transformers import Qwen2Tokenizer

from tests.support.gguf_files import FOLDER, MODELS, TEXTS, VOCABULARY, original, path_of

CORPUS = [topics["execmodel"].lower().encode("ascii", "ignore").decode()]
TEMPLATE = "{% for each in messages %}[{{ each.role }}] {{ each.content }}{% endfor %}"
# The K types need rows of 256 weights. One file holds all the types.
TYPES = {
    "attn_q": "q4_k",
    "attn_k": "q5_k",
    "attn_v": "q8_0",
    "attn_output": "q5_1",
    "ffn_gate": "q4_0",
    "ffn_up": "q4_1",
    "ffn_down": "q5_0",
}


def save_byte_level(folder):
    tokenizer = Qwen2Tokenizer().train_new_from_iterator(CORPUS, VOCABULARY - 8)
    tokenizer.add_tokens(["<|im_start|>", "<|im_end|>"], special_tokens=True)
    tokenizer.add_tokens(["<think>"])
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)


def save_sentencepiece(folder, name):
    """Also records how the sentencepiece library cuts the test texts."""
    is_gemma = name == "gemma3_text"
    user_defined = ["<end_of_turn>", "\n\n", "\u2581\u2581", "<table>"] if is_gemma else []
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS[0].splitlines()),
        model_prefix=folder / "tokenizer",
        model_type="bpe",
        vocab_size=VOCABULARY,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        add_dummy_prefix=not is_gemma,
        user_defined_symbols=user_defined,
        minloglevel=2,
    )
    processor = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))
    added = {processor.piece_to_id(token): {"content": token} for token in user_defined}
    settings = {"chat_template": TEMPLATE, "added_tokens_decoder": added}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    texts = [*TEXTS, "the name is bound in the <table> of a function block"]
    recorded = {text: processor.encode(text, add_bos=True) for text in texts}
    (FOLDER / f"{name}.tokens.json").write_text(json.dumps(recorded) + "\n")


def convert(source, name, model, path, *options):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, name)
        model.generation_config.update(do_sample=True, temperature=0.6, top_k=20, top_p=0.95)
        model.save_pretrained(folder)
        if name in ("mistral", "gemma3_text"):
            save_sentencepiece(folder, name)
        else:
            save_byte_level(folder)
        if name.startswith("qwen3_5"):
            options += ("--no-mtp",)
        sys.argv = ["convert", str(folder), "--outtype", "f16", "--outfile", str(path), *options]
        runpy.run_path(str(source / "convert_hf_to_gguf.py"), run_name="__main__")


def write_every_type(source):
    with tempfile.TemporaryDirectory() as temporary:
        floats = Path(temporary, "floats.gguf")
        convert(source, "qwen3", original("qwen3", hidden_size=256), floats)
        command = ["llama-quantize", "--token-embedding-type", "q6_k"]
        for tensor, tensor_type in TYPES.items():
            command += ["--tensor-type", f"{tensor}={tensor_type}"]
        subprocess.run([*command, floats, path_of("every_type"), "Q4_K_M"], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, metavar="LLAMA_CPP")
    source = parser.parse_args().source
    sys.path[:0] = [str(source), str(source / "gguf-py")]
    FOLDER.mkdir(exist_ok=True)
    # The converter knows a pre-tokenizer by a hash of its output, which depends on the vocabulary.
    with mock.patch("conversion.base.TextModel.get_vocab_base_pre", return_value="qwen2"):
        for name in MODELS:
            options = ["--fuse-qkv"] if name == "qwen2" else []
            convert(source, name, original(name), path_of(name), *options)
        write_every_type(source)


if __name__ == "__main__":
    main()

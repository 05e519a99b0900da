"""SmolLM2 as a GGUF file in Q8_0, beside the original on one server."""

from pathlib import Path

import pytest

from tests.support import gguf_files, models

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture
def smol_file(tmp_path):
    import gguf
    from safetensors.torch import load_file

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 30)
    tensors = {}
    for name, weight in load_file(Path(models.folder(models.SMOL), "model.safetensors")).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight = weight.unflatten(0, (-1, 2, 32)).transpose(1, 2).flatten(0, 2)
        tensor_type = gguf.GGMLQuantizationType["Q8_0" if weight.ndim == 2 else "F32"]
        data = gguf.quantize(weight.float().numpy(), tensor_type)
        tensors[names.get_name(name, try_suffixes=[".weight"])] = (data, tensor_type)
    return gguf_files.write(tmp_path / "smol-Q8_0.gguf", gguf_files.smol_metadata(), tensors)


def test_a_gguf_file_tokenizes_and_chats_as_the_original(server, smol_file):
    def tokens(model, **prompt):
        reply = server.http.post("/tokenize", json={"model": model, **prompt})
        return reply.raise_for_status().json()["tokens"]

    name = f"{smol_file.parent}:Q8_0"
    with server.added(name) as status:
        assert status["runner"] == "fused"
        assert server.client.models.retrieve(name).id == name
        for prompt in ({"prompt": " ".join(gguf_files.TEXTS)}, {"messages": QUESTION}):
            assert tokens(name, **prompt) == tokens(models.SMOL, **prompt)
        reply = server.client.chat.completions.create(
            model=name, messages=QUESTION, temperature=0, max_tokens=200
        )
    (choice,) = reply.choices
    assert choice.message.content.startswith("The capital of France is Paris")
    assert choice.finish_reason == "stop"

"""Replicas of two and four ranks, over gloo. The oracle is one rank, in this process.

Loading a replica is most of the cost, so a test asks all that it can of each one.
"""

import functools
import re

import psutil
import pytest

from deployments.kernels.batch import Batch, Placement
from deployments.kernels.cache import CacheSizes, blocks_for
from tests.support import described, models, quantized
from tests.support.adapters import with_adapter
from tests.support.architectures import load_saved
from tests.support.cases import Client
from tests.support.faults import freeze_in_mid_stream, until_it_hits
from tests.support.processes import is_gone
from tests.support.server import eventually
from tests.support.wire import CHAT, user

FAMILIES = {"dense": "llama", "experts": "qwen3_moe", "hybrid": "qwen3_5_text"}
# Wide enough for the layers to outweigh the embeddings, and for padding to count for little.
SIZES = {
    "hidden_size": 128,
    "intermediate_size": 1024,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
}
SIZES_OF_FAMILY = {"qwen3_moe": {"moe_intermediate_size": 256}}
# The longest takes several steps, while the others are decoding.
PROMPTS = [[5, 90, 700], list(range(100, 140)), list(range(300, 450))]
NEW_TOKENS = 12
STREAMS = 3
ROUNDING = 2e-3
CACHE_BYTES = 1 << 25
SETTINGS = {"kv_cache_gb": CACHE_BYTES / 2**30, "max_step_tokens": 64, "max_batch_size": 8}


def new_model(family):
    settings = described.FAMILIES[family] | SIZES | SIZES_OF_FAMILY.get(family, {})
    model = models.tiny(family, vocab_size=len(models.small_tokenizer()), **settings)
    # At this width, the usual weights would make attention so sharp that rounding decides it.
    for matrix in model.model.layers.parameters():
        if matrix.ndim > 1:
            matrix.mul_(0.4)
    return model


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    saved = {kind: tmp_path_factory.mktemp(kind) for kind in FAMILIES}
    for kind, family in FAMILIES.items():
        new_model(family).save_pretrained(saved[kind])
        models.small_tokenizer().save_pretrained(saved[kind])
    return saved


@functools.cache
def single_rank(folder):
    runner, _ = load_saved(folder)
    return runner


def single_rank_logprobs(folder, token_ids):
    """Row i is the distribution of token i + 1."""
    table = list(range(blocks_for(len(token_ids))))
    runner = single_rank(folder)
    runner.allocate_cache(CacheSizes(len(table), len(table), state_slots=1))
    batch = Batch()
    batch.add(token_ids, 0, Placement(table, table, write_slot=0), range(len(token_ids)))
    return runner.prepare(batch)().log_softmax(dim=-1)


def assert_generates_as(server, name, logprobs_of):
    """Sends the prompts together. Each token must be the oracle's best, with its logprobs."""
    sampling = {"temperature": 0, "max_new_tokens": NEW_TOKENS, "ignore_eos": True}
    body = {"model": name, "input_ids": PROMPTS, "sampling_params": sampling}
    body |= {"return_logprob": True, "top_logprobs_num": 20}
    replies = server.http.post("/generate", json=body).raise_for_status().json()
    for prompt, reply in zip(PROMPTS, replies, strict=True):
        tokens = reply["output_ids"]
        expected = logprobs_of(prompt + tokens)[len(prompt) - 1 : -1]
        assert len(tokens) == NEW_TOKENS
        assert tokens == expected.argmax(dim=-1).tolist()
        for row, best in zip(expected, reply["meta_info"]["output_top_logprobs"], strict=True):
            logprobs, token_ids, _ = zip(*best, strict=True)
            assert len(token_ids) == 20
            assert logprobs == pytest.approx(row[list(token_ids)].tolist(), abs=ROUNDING)


def assert_weights_are_divided(model, whole_bytes, ranks):
    (replica,) = model["replicas"]
    assert replica["weight_bytes"] == [pytest.approx(whole_bytes / ranks, rel=0.05)] * ranks
    caches = model["memory_bytes"] - sum(replica["weight_bytes"])
    assert caches == pytest.approx(ranks * CACHE_BYTES, rel=0.01)


def processes_of(replica):
    """The ranks in order, and then the other processes that the replica has started."""
    ranks = [psutil.Process(pid) for pid in replica["pids"]]
    started = ranks[0].children(recursive=True)
    assert set(ranks[1:]) < set(started)
    return ranks + [each for each in started if each not in ranks]


def add_model(server, name, folder, ranks):
    """It stays until the server ends, as unloading takes seconds."""
    server.admin("POST", "models", name=name, source=str(folder), tensor_parallel=ranks, **SETTINGS)


def kill_rank_0(ranks):
    """Rank 1 stays suspended, so that it cannot end by itself."""
    ranks[0].kill()


def kill_rank_1(ranks):
    ranks[1].kill()


def stop_rank_3(ranks):
    ranks[3].suspend()
    ranks[1].resume()


CAUSES = {kill_rank_1: "rank 1 was killed", stop_rank_3: "rank 3 has not answered for 7 s"}


def assert_streams_survive(server, name, fault):
    """The next replica ends them just as it would have written them, and no process is left."""

    def start_streams():
        body = {"model": name, "max_tokens": 200, "ignore_eos": True, "stream": True}
        body |= {"logprobs": True, "messages": user("Hi")}
        return [Client(server, CHAT, body | {"seed": seed}) for seed in range(STREAMS)]

    def attempt():
        processes = processes_of(server.only_replica(name))
        # No step ends without rank 1, so the fault finds the streams where this leaves them.
        streams = freeze_in_mid_stream(processes[1], start_streams)
        fault(processes)
        results = [stream.result() for stream in streams]
        eventually(lambda: all(map(is_gone, processes)))
        assert results == [stream.result() for stream in start_streams()]

    assert until_it_hits(server, name, STREAMS, attempt) == STREAMS
    if fault in CAUSES:
        eventually(lambda: f"A replica of {name} ends, as {CAUSES[fault]}" in server.log)


@pytest.mark.parametrize(
    ("kind", "ranks", "fault"),
    [
        ("dense", 2, kill_rank_0),
        ("hybrid", 2, kill_rank_1),
        ("experts", 4, stop_rank_3),
        ("dense", 4, None),
        ("hybrid", 4, None),
        ("experts", 2, None),
    ],
)
def test_ranks_divide_a_model_compute_as_one_and_fail_as_one(server, folders, kind, ranks, fault):
    name = f"{kind}-{ranks}"
    folder = folders[kind]
    add_model(server, name, folder, ranks)
    # The second time, the prompts start from the prefix cache.
    for _ in range(2):
        assert_generates_as(server, name, functools.partial(single_rank_logprobs, folder))
    assert_weights_are_divided(server.models()[name], single_rank(folder).weight_bytes, ranks)
    for rank in processes_of(server.only_replica(name))[1:ranks]:
        assert {each.laddr.ip for each in rank.net_connections()} == {"127.0.0.1"}
    if fault:
        assert_streams_survive(server, name, fault)


def test_a_quantized_model_with_an_adapter_and_its_unload(server, tmp_path):
    model = new_model("llama")
    folder = tmp_path / "model"
    weights = quantized.save_quantized(model, folder, quantized.exact_fp8)
    models.small_tokenizer().save_pretrained(folder)
    twin = quantized.float_twin(model.config, weights)
    adapted = with_adapter(twin, tmp_path / "lora", seed=1)

    add_model(server, "fp8", folder, ranks=2)
    with server.with_adapter("legal", "fp8", tmp_path / "lora"):
        assert_generates_as(server, "legal", functools.partial(models.plain_logprobs, adapted))
        assert_generates_as(server, "fp8", functools.partial(models.plain_logprobs, twin))

    processes = processes_of(server.only_replica("fp8"))
    server.admin("DELETE", "models/fp8")
    eventually(lambda: all(map(is_gone, processes)))
    assert "A replica of fp8 ends" not in server.log


def test_a_size_that_does_not_divide_is_refused_with_those_that_do(server, folders):
    entry = {"name": "thirds", "source": str(folders["dense"]), "tensor_parallel": 3}
    reply = server.http.post("/admin/models", json=entry)
    server.admin("DELETE", "models/thirds")
    assert reply.status_code == 422
    assert re.search("8 attention heads.*sizes that divide it are 1, 2, 4, 8", reply.text)

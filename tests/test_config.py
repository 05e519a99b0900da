"""A model's adapters and hardware, as the config file and --set give them."""

import pytest

from deployments.cli.settings import parse_settings
from deployments.config import AdapterConfig, ModelConfig, parse_config
from deployments.contracts.reports import PinKey
from deployments.validation import ConfigError, describe_unknown_keys

LEGAL = {"name": "legal", "source": "/adapters/legal"}


def test_adapters_change_neither_the_digest_nor_the_pin():
    plain = ModelConfig(name="m")
    adapted = ModelConfig(name="m", adapters=[LEGAL])
    assert (adapted.digest, PinKey.of(adapted)) == (plain.digest, PinKey.of(plain))
    assert ModelConfig(name="m", max_loaded_adapters=2).digest != plain.digest


def test_an_entry_keeps_the_digest_that_earlier_releases_gave_it():
    assert ModelConfig(name="m", num_gpus=1, kv_cache_gb=2).digest == "b5d1f5bee04f005f"
    spelled_out = ModelConfig(name="m", kv_cache_dtype="auto", tensor_parallel=None)
    assert spelled_out.as_written == {"name": "m"}


def test_set_takes_adapters_as_json():
    settings = parse_settings(['adapters=[{"name": " legal", "source": "/adapters/legal"}]'])
    assert ModelConfig(name="m", **settings).adapters == (AdapterConfig(**LEGAL),)


@pytest.mark.parametrize(
    ("adapters", "words"),
    [
        ([LEGAL, LEGAL], "the adapter 'legal' has the name of"),
        ([LEGAL | {"name": "m"}], "the adapter 'm' has the name of"),
        ([LEGAL | {"name": "other"}], "the adapter 'other' has the name of"),
        ([LEGAL | {"name": "others"}], "the adapter 'others' has the name of"),
        ([{"name": "legal"}], r"adapters\[0\].source: Field required"),
        ([LEGAL | {"revison": "v2"}], "nearest valid key is 'revision'"),
        (["/adapters/legal"], "should be a mapping with keys such as 'name'"),
        ("/adapters/legal", "should be a list such as"),
        (LEGAL, "should be a list such as"),
    ],
)
def test_a_mistake_in_adapters_is_named(adapters, words):
    other = {"name": "other", "adapters": [LEGAL | {"name": "others"}]}
    with pytest.raises(ConfigError, match=words):
        parse_config({"models": [{"name": "m", "adapters": adapters}, other]})


@pytest.mark.parametrize(
    ("settings", "ranks"),
    [
        ([], 1),
        (["num_gpus=0.5", "tensor_parallel=1"], 1),
        (["num_gpus=4"], 4),
        (["num_gpus=2.0", "tensor_parallel= 2 "], 2),
        (["num_gpus=Auto", "tensor_parallel=8"], 8),
        (["num_gpus=0", "tensor_parallel=2"], 2),
    ],
)
def test_ranks_follow_from_either_setting(settings, ranks):
    assert ModelConfig(name="m", **parse_settings(settings)).ranks == ranks


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"num_gpus": 1.5}, "num_gpus: should be auto, 0, a fraction of one GPU, or a whole"),
        ({"num_gpus": 1e9}, "64 GPUs at most"),
        ({"tensor_parallel": 2, "num_gpus": 1}, "tensor_parallel is 2 .* num_gpus is 1"),
        ({"tensor_parallel": 2, "num_gpus": 0.5}, "tensor_parallel is 2 .* num_gpus is 0.5"),
        ({"tensor_parallel": 1, "num_gpus": 4}, "tensor_parallel is 1 .* num_gpus is 4"),
        ({"tensor_parallel": 0}, "tensor_parallel: .* greater than or equal to 1"),
        ({"tensor_parallel": 1.5}, "tensor_parallel: .* valid integer"),
        ({"tensor_parallel": True}, "not true or false"),
        ({"tensor_parallel_size": 2}, "nearest valid key is 'tensor_parallel'"),
        ({"accelerator_type": "H100", "num_gpus": 0}, "a kind of GPU, but num_gpus is 0"),
        ({"accelerator_type": "NVIDIA H100"}, "Ray's name for a kind of GPU, such as H100"),
        ({"kv_cache_dtype": "int4"}, "kv_cache_dtype: .* 'auto' or 'fp8'"),
    ],
)
def test_a_mistake_about_hardware_is_named(entry, words):
    with pytest.raises(ConfigError, match=words):
        parse_config({"models": [{"name": "m"} | entry]})


@pytest.mark.parametrize(
    ("alias", "words"),
    [
        ({"targets": [{"model": "huose"}]}, "targets[0].model of 'chat' is 'huose'"),
        ({"fallbacks": ["legl"]}, "the nearest is 'legal'"),
        ({"name": "legal"}, "'legal' is the name of a model, an adapter or another alias"),
        ({"targets": [{"model": "house", "weight": 0}]}, "needs a weight above 0"),
        ({"targets": [{"model": "house"}] * 2}, "'house' is a target twice"),
        ({"targets": ["house"]}, "should be a mapping with keys such as 'model'"),
    ],
)
def test_a_bad_alias_is_refused_with_its_cause(alias, words):
    aliases = [{"name": "chat", "targets": [{"model": "house"}]} | alias]
    with pytest.raises(ConfigError) as refusal:
        parse_config({"models": [{"name": "house", "adapters": [LEGAL]}], "aliases": aliases})
    assert words in str(refusal.value)


def test_a_hint_names_only_a_near_spelling():
    assert describe_unknown_keys(["owner", "team_id", "Budgets"], ["name", "team", "budget"]) == [
        "unknown key 'owner'",
        "unknown key 'team_id'; the nearest valid key is 'team'",
        "unknown key 'Budgets'; the nearest valid key is 'budget'",
    ]
    with pytest.raises(ConfigError, match=r"no model or adapter of this file$"):
        parse_config(
            {"models": [{"name": "m"}], "aliases": [{"name": "a", "targets": [{"model": "other"}]}]}
        )

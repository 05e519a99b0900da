"""A model's adapters, as the config file and --set give them."""

import pytest

from deployments.cli.settings import parse_settings
from deployments.config import AdapterConfig, ConfigError, ModelConfig, parse_config
from deployments.contracts.reports import PinKey

LEGAL = {"name": "legal", "source": "/adapters/legal"}


def test_adapters_change_neither_the_digest_nor_the_pin():
    plain = ModelConfig(name="m")
    adapted = ModelConfig(name="m", adapters=[LEGAL])
    assert (adapted.digest, PinKey.of(adapted)) == (plain.digest, PinKey.of(plain))
    assert ModelConfig(name="m", max_loaded_adapters=2).digest != plain.digest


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

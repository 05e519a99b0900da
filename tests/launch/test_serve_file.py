"""Reading a config file as people write it, and naming their mistakes."""

import re

import pytest

from deployments.config import SamplingDefaults
from deployments.launch.serve_file import read_serve_file
from deployments.validation import ConfigError
from tests.support.needs import ROOT

SHIPPED = (ROOT / "serve_config.yaml").read_text()


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
    return read_serve_file(tmp_path / "config.yaml")


def with_sampling_line(line):
    """Returns the shipped file with `line` in place of its model's `sampling` setting."""
    text, count = re.subn(r"sampling: .*", line, SHIPPED)
    assert count == 1
    return text


def test_the_shipped_config(tmp_path):
    shipped = read(tmp_path, SHIPPED)
    assert (shipped.host, shipped.port) == ("127.0.0.1", 8000)
    assert shipped.app.models[0].name == "HuggingFaceTB/SmolLM2-360M-Instruct"
    assert 0 < shipped.app.models[0].sampling.temperature < 1


def test_a_config_as_people_save_it_reads_the_same(tmp_path):
    untidy = SHIPPED.replace(
        "max_replicas: 2", "max_replicas: ' 2'  \n\n          num_gpus: Auto\n          source:"
    )
    untidy += "          truncation: DISABLED\n"
    from_windows = untidy.replace("\n", "\r\n")
    assert read(tmp_path, from_windows, "utf-8-sig").app == read(tmp_path, SHIPPED).app


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("sampling: {temperature: .3, top_p: '0.9 '}", {"temperature": 0.3, "top_p": 0.9}),
        ("sampling:\n            temperature: 0\n            top_p:", {"temperature": 0}),
        ("sampling: {min_p: 5e-2, top_k: 40.0}", {"min_p": 0.05, "top_k": 40}),
        ("sampling: {top_k: -1}", {"top_k": 0}),
        ("sampling:", {}),
    ],
)
def test_sampling_is_read_as_people_type_it(tmp_path, line, expected):
    (model,) = read(tmp_path, with_sampling_line(line)).app.models
    assert model.sampling == SamplingDefaults(**expected)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("temperature: 0.3", "unknown key 'temperature'; it belongs under 'sampling'"),
        ("sampling:\n          top_p: 0.9", "unknown key 'top_p'; it belongs under 'sampling'"),
        ("sampling: {top-p: 0.9}", "nearest valid key is 'top_p'"),
        ("sampling: {temperature:0.3}", "unknown key 'temperature:0.3'"),
        ("sampling: {temperature: 0,3}", "unknown key '3'"),
        ("sampling:\n            temperature: 0,3", r"sampling.temperature: .*number.*'0,3'"),
        ("sampling: {top_p: 90}", "sampling.top_p: .*less than or equal to 1"),
        ("sampling: {temperature: off}", "not true or false"),
        ("sampling: 0.3", r"sampling: should be a mapping with keys such as 'temperature'"),
    ],
)
def test_a_mistake_in_sampling_is_named(tmp_path, line, words):
    with pytest.raises(ConfigError, match=words):
        read(tmp_path, with_sampling_line(line))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("http_options", "http_option", "nearest valid key is 'http_options'"),
        ("port:", "prot:", "nearest valid key is 'port'"),
        ("8000", "80000", "http_options.port"),
        ("args:", "arg:", "nearest valid key is 'args'"),
        ("models:", "Models:", "nearest valid key is 'models'"),
        ("max_replicas: 2", "max_replicas: two", r"models\[0\].max_replicas: .*integer.*'two'"),
        ("max_replicas: 2", "max_replicas: yes", "not true or false"),
        ("max_replicas: 2", "max_replicas: 2\n          min_replicas: 3", "above max_replicas"),
        (
            "max_replicas: 2",
            "max_replicas: 2\n          max_replicas: 3",
            "'max_replicas' is given twice",
        ),
        ("max_replicas: 2", "num_gpus: 1.5", "a whole number of GPUs"),
        (
            "  max_replicas: 2",
            "- name: HuggingFaceTB/SmolLM2-360M-Instruct",
            "two models have the name",
        ),
        ("deployments.app:build", "other:app", "import_path"),
    ],
)
def test_each_mistake_is_named(tmp_path, old, new, words):
    with pytest.raises(ConfigError, match=words):
        read(tmp_path, SHIPPED.replace(old, new))


def test_a_tab_is_named_with_its_line(tmp_path):
    line = SHIPPED[: SHIPPED.index("  port")].count("\n") + 1
    with pytest.raises(ConfigError, match=f"line {line}, column 1"):
        read(tmp_path, SHIPPED.replace("  port", "\tport"))


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(ConfigError, match="not UTF-8"):
        read(tmp_path, SHIPPED, "utf-16")

"""What `scripts/serve` says before Ray starts."""

import socket
import subprocess

import pytest
import yaml

from deployments.config import ConfigError
from deployments.launch.serve_file import read_serve_file
from tests.support.server import ROOT, free_port, ray_environment, serve_config

SHIPPED = (ROOT / "serve_config.yaml").read_text()


def refusal(tmp_path, config):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    with ray_environment() as env:
        command = [ROOT / "scripts/serve", "config.yaml"]
        result = subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120
        )
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


def read(tmp_path, text):
    (tmp_path / "config.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_serve_file(tmp_path / "config.yaml")


def test_a_misspelled_key_is_named_with_the_nearest_valid_one(tmp_path):
    assert refusal(
        tmp_path, serve_config(free_port(), models=[{"name": "m", "max_contxt": 5}])
    ) == (
        "Error: config.yaml: applications[0].args.models[0]: "
        "unknown key 'max_contxt'; the nearest valid key is 'max_context'\n"
    )


def test_a_port_in_use_is_refused_even_if_its_owner_would_share_it(tmp_path):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as listener:
        port = listener.getsockname()[1]
        assert f"Port {port} on 127.0.0.1 is in use" in refusal(
            tmp_path, serve_config(port, models=[{"name": "m"}])
        )


def test_with_no_model_to_be_had_it_does_not_start(tmp_path):
    assert "no such folder" in refusal(
        tmp_path, serve_config(free_port(), models=[{"name": "/no/such/model"}])
    )


def test_the_shipped_config(tmp_path):
    shipped = read(tmp_path, SHIPPED)
    assert (shipped.host, shipped.port) == ("127.0.0.1", 8000)
    assert shipped.app.models[0].name == "HuggingFaceTB/SmolLM2-360M-Instruct"


def test_a_config_as_people_save_it_reads_the_same(tmp_path):
    untidy = SHIPPED.replace(
        "max_replicas: 2", "max_replicas: ' 2'  \n\n          num_gpus: Auto\n          source:"
    )
    untidy += "          truncation: DISABLED\n"
    assert (
        read(tmp_path, "\ufeff" + untidy.replace("\n", "\r\n")).app == read(tmp_path, SHIPPED).app
    )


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
        ("max_replicas: 2", "num_gpus: 2", "one GPU at most"),
        (
            "  max_replicas: 2",
            "- name: HuggingFaceTB/SmolLM2-360M-Instruct",
            "two models have the name",
        ),
        ("  port", "\tport", "line 4"),
        ("deployments.app:build", "other:app", "import_path"),
    ],
)
def test_each_mistake_is_named(tmp_path, old, new, words):
    with pytest.raises(ConfigError, match=words):
        read(tmp_path, SHIPPED.replace(old, new))


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(ConfigError, match="not UTF-8"):
        read(tmp_path, SHIPPED.encode("utf-16"))

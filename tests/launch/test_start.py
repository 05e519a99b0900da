"""What `scripts/serve` refuses before it starts Ray."""

import socket
import subprocess

import yaml

from tests.support.server import ROOT, free_port, ray_environment, serve_config


def refusal(tmp_path, config):
    """Runs `scripts/serve` on a config that it must refuse, and returns what it says."""
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    with ray_environment() as env:
        command = [ROOT / "scripts/serve", "config.yaml"]
        result = subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120
        )
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


def test_a_misspelled_key_is_named_with_the_nearest_valid_one(tmp_path):
    config = serve_config(free_port(), models=[{"name": "m", "max_contxt": 5}])
    assert refusal(tmp_path, config) == (
        "Error: config.yaml: applications[0].args.models[0]: "
        "unknown key 'max_contxt'; the nearest valid key is 'max_context'\n"
    )


def test_a_port_in_use_is_refused_even_if_its_owner_would_share_it(tmp_path):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as listener:
        port = listener.getsockname()[1]
        config = serve_config(port, models=[{"name": "m"}])
        assert f"Port {port} on 127.0.0.1 is in use" in refusal(tmp_path, config)


def test_with_no_model_to_be_had_it_does_not_start(tmp_path):
    config = serve_config(free_port(), models=[{"name": "/no/such/model"}])
    assert "no such folder" in refusal(tmp_path, config)

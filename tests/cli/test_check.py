"""What `rayloom check` prints about sources, and its exit status."""

import pytest
import yaml
from huggingface_hub import constants

from tests.support import gguf_files
from tests.support.command import error_line, output_of
from tests.support.server import serve_config

SOUND = {"name": "sound", "source": str(gguf_files.path_of("llama"))}
MISSING = {"name": "missing", "source": "/no/such/folder"}
UNREACHABLE = {"name": "org/unreachable"}


@pytest.fixture
def check(in_process, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def run(models, *flags):
        document = serve_config(8000, models=models)
        (tmp_path / "serve_config.yaml").write_text(yaml.safe_dump(document))
        return in_process("check", *flags)

    return run


def test_verdicts_go_to_standard_error_and_leave_the_output_as_it_was(check):
    checked = check([SOUND, UNREACHABLE])
    skipped = check([SOUND, UNREACHABLE], "--skip-sources")
    assert output_of(checked) == output_of(skipped)
    assert checked.stdout.startswith("serve_config.yaml is valid:\n{")
    sound, unreachable = checked.stderr.splitlines()
    assert sound == "sound: no fault found"
    assert unreachable.startswith("org/unreachable: could not tell: ")
    assert skipped.stderr == ""


def test_every_source_that_cannot_load_is_named_unless_sources_are_skipped(check):
    models = [MISSING, UNREACHABLE, SOUND | {"max_context": 10**6}]
    line = error_line(check(models))
    assert "missing: cannot load: there is no such folder" in line
    assert "sound: cannot load: max_context is 1000000" in line
    assert "--skip-sources" in line
    assert "unreachable" not in line
    output_of(check(models, "--skip-sources"))


def test_a_strict_check_fails_if_it_could_not_tell(check):
    assert "org/unreachable: could not tell" in error_line(check([UNREACHABLE], "--strict"))

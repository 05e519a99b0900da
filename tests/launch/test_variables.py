"""Which of Serve's environment variables are set where, and what is logged when some are not."""

import os
import subprocess
import sys

import pytest
from ray.serve.config import ControllerOptions

from deployments.launch.serve_file import read_serve_file
from deployments.launch.start import own_controller_options
from deployments.serve_variables import (
    GRPC_TRANSPORT,
    HIDE_CONTROLLER_NOTICE,
    IN_CONFIG_FILE,
    describe_proxy_gaps,
    with_variables,
    without_trace_variables,
)
from tests.support.needs import ROOT

CALLBACK = "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH"
USE_GRPC = "RAY_SERVE_USE_GRPC_BY_DEFAULT"
PROXY_USES_GRPC = "RAY_SERVE_PROXY_USE_GRPC"
LIMIT = "RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH"
SHIPPED = read_serve_file(ROOT / "serve_config.yaml").schema


def advised_exports(environ):
    line = describe_proxy_gaps(environ)
    if line is None:
        return {}
    assert "\n" not in line
    return dict(word.split("=") for word in line.partition(": export ")[2].split())


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, {CALLBACK, USE_GRPC, LIMIT, "no_grpc_proxy"}),
        ({CALLBACK: "their.own"}, {USE_GRPC, LIMIT, "no_grpc_proxy"}),
        ({USE_GRPC: "0"}, {CALLBACK}),
        ({CALLBACK: "", USE_GRPC: "1"}, {LIMIT}),
        ({CALLBACK: "", USE_GRPC: "1", PROXY_USES_GRPC: "0"}, set()),
        ({CALLBACK: "", USE_GRPC: "0", PROXY_USES_GRPC: "10"}, set()),
        ({CALLBACK: "", PROXY_USES_GRPC: "1", LIMIT: "9"}, set()),
    ],
)
def test_the_line_names_only_what_is_missing_and_following_it_is_enough(environ, expected):
    exports = advised_exports(environ)
    assert exports.keys() == expected
    assert describe_proxy_gaps(environ | exports) is None


def test_a_deployment_keeps_the_operators_variables_and_packages():
    inherited = {"pip": ["extra"], "env_vars": {"HF_TOKEN": "t", LIMIT: "9"}}
    runtime_env = with_variables(inherited, GRPC_TRANSPORT, {USE_GRPC: "0"})
    assert runtime_env == {
        "pip": ["extra"],
        "env_vars": {"HF_TOKEN": "t", LIMIT: "9", "no_grpc_proxy": "0.0.0.0/0,::/0"},
    }


@pytest.mark.parametrize("before", [{}, {"pip": ["extra"], "env_vars": {"HF_TOKEN": "t"}}])
def test_the_variables_for_traces_are_no_part_of_a_models_version(before):
    after = with_variables(before, {"OTEL_SERVICE_NAME": "llm"}, {})
    assert without_trace_variables(after) == without_trace_variables(before) == before


def test_a_deployment_needs_no_runtime_environment_when_all_is_exported():
    assert with_variables({}, GRPC_TRANSPORT, advised_exports({})) == {}


def test_the_shipped_file_has_the_variables_that_the_launcher_knows():
    assert SHIPPED.controller_options.runtime_env == {"env_vars": IN_CONFIG_FILE}


def test_the_launcher_drops_the_shipped_variables_and_keeps_those_that_were_edited():
    assert own_controller_options(SHIPPED) == ControllerOptions()
    edits = {LIMIT: "9", "THEIRS": "x"}
    options = ControllerOptions(runtime_env={"env_vars": IN_CONFIG_FILE | edits})
    edited = SHIPPED.model_copy(update={"controller_options": options})
    assert own_controller_options(edited).runtime_env == {"env_vars": edits}


def test_the_warning_filter_hides_only_the_notice_that_ray_itself_causes():
    program = """if True:
        import warnings
        for caller in ("ray.runtime_context", "deployments.app"):
            message = f"This API is deprecated, and {caller} calls it"
            warnings.warn_explicit(message, DeprecationWarning, "file", 1, module=caller)
    """
    env = os.environ | HIDE_CONTROLLER_NOTICE
    result = subprocess.run(
        [sys.executable, "-c", program], env=env, capture_output=True, text=True
    )
    assert "deployments.app calls it" in result.stderr
    assert "ray.runtime_context calls it" not in result.stderr

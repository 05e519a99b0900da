"""`serve run` from an installed package, in another folder. These servers also take the destructive tests."""

import os
import shutil
import signal
import site
import subprocess
import sys
from pathlib import Path

import openai
import pytest

from tests.support import models, needs
from tests.support.server import ROOT, eventually, serve
from tests.support.wire import COMPLETIONS, error_of, frames, unary

ENDLESS = {"model": models.SMOL, "prompt": "Count:", "max_tokens": 8000}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """The working tree as a repository of its own, with nothing built."""
    git, copy = needs.program("git"), tmp_path_factory.mktemp("checkout")
    listed = subprocess.check_output(
        [git, "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True
    )
    for name in listed.splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Test"],
    ):
        subprocess.run([git, *command], cwd=copy, check=True, capture_output=True)
    return copy


def install(folder, requirement, **env):
    """A new environment that borrows this one's dependencies, but not its Rayloom. Returns `serve run`."""
    python = folder / "env/bin/python"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    pip = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-deps",
        "--no-cache-dir",
        requirement,
    ]
    subprocess.run(pip, check=True, env=os.environ | env)
    (packages,) = (folder / "env/lib").glob("*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    location = subprocess.check_output(
        [python, "-c", "import deployments as d; print(d.__file__)"], cwd=folder
    )
    assert location.decode().startswith(str(packages))
    return python, "-c", "from ray.serve.scripts import cli; cli()", "run"


class TestFromAWheel:
    @pytest.fixture(scope="class")
    @staticmethod
    def server(checkout, tmp_path_factory):
        needs.cpu_builds()
        folder = tmp_path_factory.mktemp("wheel")
        subprocess.run([sys.executable, "-m", "build", "--outdir", folder, checkout], check=True)
        command = install(folder, *folder.glob("*.whl"))
        with serve(
            folder,
            command,
            models=[{"name": models.SMOL}],
            request_timeout_s=5,
            failover_attempts=0,
        ) as started:
            yield started

    def test_it_serves_on_the_kernels(self, server):
        reply = unary(
            server, COMPLETIONS, prompt="The capital of France is", temperature=0, max_tokens=3
        )
        assert "Paris" in reply["choices"][0]["text"]
        (replica,) = server.models()[models.SMOL]["replicas"]
        assert (replica["runner"], replica["fallbacks"]) == ("fused", [])

    def test_the_command_and_the_console_came_along(self, server, tmp_path):
        rayloom = Path(server.process.args[0]).with_name("rayloom")
        subprocess.run([rayloom, "init"], cwd=tmp_path, check=True)
        static = ROOT / "deployments/console/static"
        for path in (path for path in static.rglob("*") if path.is_file()):
            url = f"/ui/{path.relative_to(static)}".replace("/ui/index.html", "/")
            assert server.http.get(url).content == path.read_bytes(), url

    def test_the_deadline_is_a_504_or_an_error_frame(self, server):
        body = ENDLESS | {"ignore_eos": True}
        assert (
            error_of(server.http.post(COMPLETIONS, json=body), 504)["code"] == "deadline_exceeded"
        )
        first, *_, last = frames(server.http.post(COMPLETIONS, json=body | {"stream": True}).text)
        assert (first["object"], last["error"]["code"]) == ("text_completion", "deadline_exceeded")
        eventually(lambda: server.load_of(models.SMOL) == (0, 0), seconds=20)

    def test_without_failover_a_lost_replica_is_an_error_that_the_sdk_raises(self, server):
        pid = server.models()[models.SMOL]["replicas"][0]["pid"]
        stream = server.client.completions.create(
            **ENDLESS, stream=True, extra_body={"ignore_eos": True}
        )
        next(stream)
        os.kill(pid, signal.SIGKILL)
        with pytest.raises(openai.APIError, match="replica stopped"):
            list(stream)


def test_from_a_git_url_with_no_compiler(checkout, scripted_folder, tmp_path):
    command = install(
        tmp_path, f"git+file://{checkout}", CC="no-such-compiler", CXX="no-such-compiler"
    )
    with serve(
        tmp_path, command, models=[{"name": "scripted", "source": str(scripted_folder)}]
    ) as server:
        assert (
            unary(server, COMPLETIONS, prompt="Now start")["choices"][0]["text"]
            == " red green blue"
        )
        assert eventually(lambda: "runs on the slower torch reference" in server.log)

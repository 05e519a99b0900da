"""The overlays against a real kube-apiserver that has KubeRay's RayService definition."""

import contextlib
import json
import subprocess

import pytest
import yaml

from tests.support import needs
from tests.support.manifests import pod_templates, render, store_templates
from tests.support.server import ROOT, eventually, free_port, running


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    folder, definition = tmp_path_factory.mktemp("kube"), needs.spec("ray.io_rayservices.yaml")
    clients, peers, port = (
        f"http://127.0.0.1:{free_port()}",
        f"http://127.0.0.1:{free_port()}",
        free_port(),
    )
    subprocess.run([needs.program("openssl"), "genrsa", "-out", folder / "key", "2048"], check=True)
    (folder / "tokens").write_text("token,admin,1,system:masters\n")
    etcd = [
        needs.program("etcd"),
        f"--data-dir={folder}/etcd",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
    ]
    api_server = [
        needs.program("kube-apiserver"),
        f"--etcd-servers={clients}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--cert-dir={folder}",
        f"--token-auth-file={folder}/tokens",
        f"--service-account-key-file={folder}/key",
        f"--service-account-signing-key-file={folder}/key",
        "--service-account-issuer=test",
        "--disable-admission-plugins=ServiceAccount",  # no controller runs to create them
    ]

    def call(*arguments, objects=()):
        connection = [
            f"--server=https://127.0.0.1:{port}",
            "--token=token",
            "--insecure-skip-tls-verify",
        ]
        command = [
            needs.program("kubectl"),
            "--kubeconfig=/dev/null",
            f"--cache-dir={folder}",
            *connection,
            *arguments,
        ]
        return subprocess.run(
            command, input=yaml.safe_dump_all(objects), text=True, capture_output=True
        )

    with contextlib.ExitStack() as stack:
        stack.enter_context(running(etcd, folder / "etcd.log"))
        stack.enter_context(running(api_server, folder / "api.log"))
        eventually(lambda: call("get", "--raw=/readyz").returncode == 0)
        call("apply", "--server-side", "-f", definition).check_returncode()
        eventually(lambda: call("get", "rayservices.ray.io").returncode == 0)
        yield call


def apply(kubectl, objects, *options):
    return kubectl(
        "apply", "--validate=strict", "-n", "rayloom", "-f", "-", *options, objects=objects
    )


def as_pod(template, name):
    metadata = template["metadata"] | {"name": name}
    return template | {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}


def test_an_overlay_and_its_pods_are_accepted(kubectl, overlay):
    secret = yaml.safe_load((ROOT / "k8s/secret.example.yaml").read_text())
    dashboard = render("monitoring")["ConfigMap/rayloom-dashboard"]
    result = apply(kubectl, [*overlay.values(), secret, dashboard])
    assert (result.returncode, result.stderr) == (0, "")
    # As pods, the templates also face the API server's checks and the namespace's security profile.
    pods = [
        as_pod(template, f"pod-{number}")
        for number, template in enumerate(pod_templates(overlay) + store_templates(overlay))
    ]
    result = apply(kubectl, pods, "--dry-run=server")
    assert (result.returncode, result.stderr) == (0, "")
    assert len(result.stdout.splitlines()) == len(pods)


def test_the_validation_would_catch_a_typo(kubectl, overlay):
    text = json.dumps(overlay["RayService/rayloom"])
    misspelled = json.loads(text.replace("authOptions", "authOption"))
    assert "unknown field" in apply(kubectl, [overlay["Namespace/rayloom"], misspelled]).stderr

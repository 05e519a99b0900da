"""The Kubernetes manifests, rendered."""

import functools
import subprocess

import yaml

from tests.support import needs
from tests.support.needs import ROOT


@functools.cache
def _kustomize(folder):
    return subprocess.check_output([needs.program("kubectl"), "kustomize", ROOT / "k8s" / folder])


def render(folder):
    """A kustomization's objects, by kind."""
    text = _kustomize(folder)
    return {document["kind"]: document for document in yaml.safe_load_all(text)}


def pod_templates(overlay):
    cluster = overlay["RayService"]["spec"]["rayClusterConfig"]
    return [group["template"] for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"])]


def queries():
    rules = [
        rule
        for group in render("monitoring")["PrometheusRule"]["spec"]["groups"]
        for rule in group["rules"]
    ]
    dashboard = yaml.safe_load(render("monitoring")["ConfigMap"]["data"]["dashboard.json"])
    targets = [target for panel in dashboard["panels"] for target in panel["targets"]]
    return [item["expr"].replace("$__rate_interval", "1m") for item in rules + targets]

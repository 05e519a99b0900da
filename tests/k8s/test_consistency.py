"""What no schema checks: that the manifests agree with each other and with the server."""

import json
import re
import shlex
import subprocess
from importlib.metadata import version

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from deployments.app import _ingress_deployment
from deployments.launch.ray_settings import SERVING
from deployments.launch.serve_file import check_serve_config
from tests.support import needs
from tests.support.logical_gpus import with_logical_gpus
from tests.support.manifests import (
    container,
    embedded,
    environment,
    groups,
    pod_templates,
    ports,
    queries,
    ray_service,
    render,
    selected,
)
from tests.support.server import ROOT, eventually, serve, within
from tests.support.wire import COMPLETIONS, streamed

DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
SHIPPED = yaml.safe_load((ROOT / "serve_config.yaml").read_text())


def test_selectors_and_ports(overlay):
    templates = pod_templates(overlay)
    head = templates[0]
    policy = overlay["NetworkPolicy/rayloom"]["spec"]
    monitor = render("monitoring")["PodMonitor/rayloom"]
    assert selected(policy["podSelector"], templates) == templates
    assert selected(policy["ingress"][0]["from"][0]["podSelector"], templates) == templates
    assert selected(monitor["spec"]["selector"], templates) == [head]
    assert (
        monitor["metadata"]["namespace"] == overlay["RayService/rayloom"]["metadata"]["namespace"]
    )
    opened = {port["port"] for rule in policy["ingress"] for port in rule.get("ports", [])}
    assert monitor["spec"]["podMetricsEndpoints"][0]["port"] in opened
    assert opened <= ports(head).keys()
    configured_port = check_serve_config(embedded(overlay)).port
    assert {ports(template)["serve"] for template in templates} == {configured_port}


def test_secrets_and_volumes(overlay):
    head, worker, *_ = pod_templates(overlay)
    (scrape,) = render("monitoring")["PodMonitor/rayloom"]["spec"]["podMetricsEndpoints"]
    metrics_key = environment(head)["RAYLOOM_METRICS_KEYS"]["secretKeyRef"]
    assert scrape["authorization"]["credentials"].items() <= metrics_key.items()

    (volume,) = head["spec"]["volumes"]
    mounted = volume["secret"]
    (mount,) = container(head)["volumeMounts"]
    keys_file = f"{mount['mountPath']}/{mounted['items'][0]['path']}"
    assert environment(head)["RAYLOOM_ADMIN_KEYS_FILE"] == keys_file
    claim = worker["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"]
    assert claim == overlay["PersistentVolumeClaim/rayloom-models"]["metadata"]["name"]
    assert environment(worker)["HF_HOME"] == container(worker)["volumeMounts"][0]["mountPath"]


def test_every_key_of_the_secret_is_in_the_example_and_in_use():
    used = set()
    for name in ("cpu", "gpu", "production"):
        text = json.dumps(render(f"overlays/{name}"))
        for reference in re.findall(r'"secretKeyRef": ({.*?})', text):
            used.add((json.loads(reference)["name"], json.loads(reference)["key"]))
    head, *_ = pod_templates(render("overlays/production"))
    (volume,) = head["spec"]["volumes"]
    used |= {(volume["secret"]["secretName"], item["key"]) for item in volume["secret"]["items"]}
    example = yaml.safe_load((ROOT / "k8s/secret.example.yaml").read_text())
    assert used == {(example["metadata"]["name"], key) for key in example["stringData"]}


def node_drain_s(template):
    return float(environment(template)["RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"])


def test_a_stopping_worker_outlasts_its_last_stream(overlay):
    app = check_serve_config(embedded(overlay)).app
    ingress_stop_s = _ingress_deployment(app)._deployment_config.graceful_shutdown_timeout_s
    assert max(app.request_timeout_s, app.drain_timeout_s) < ingress_stop_s
    _, *workers = pod_templates(overlay)
    for worker in workers:
        grace_period_s = worker["spec"]["terminationGracePeriodSeconds"]
        assert ingress_stop_s < node_drain_s(worker) < grace_period_s
    assert ingress_stop_s < ray_service(overlay)["rayClusterDeletionDelaySeconds"]


def test_an_evicted_head_makes_way_for_the_next_at_once(overlay):
    head, *_ = pod_templates(overlay)
    assert node_drain_s(head) == 0
    # The autoscaler's container has no handler for SIGTERM, so the pod stays this long.
    assert head["spec"]["terminationGracePeriodSeconds"] <= 10


def test_versions_and_users(overlay):
    for template in pod_templates(overlay):
        assert f"USER {template['spec']['securityContext']['runAsUser']}\n" in DOCKERFILE
        assert container(template)["image"] == "rayloom:0.1.0"
        # KubeRay refuses any other with version 2 of the autoscaler.
        assert template["spec"].get("restartPolicy", "Never") == "Never"
    cluster = ray_service(overlay)["rayClusterConfig"]
    assert cluster["rayVersion"] == version("ray")
    assert cluster["autoscalerOptions"]["version"] == "v2"
    assert len(groups(overlay)) == 1 + len(cluster["workerGroupSpecs"])


def limits(group):
    return container(group["template"])["resources"]["limits"]


def model_groups(overlay):
    return [group for name, group in groups(overlay).items() if name.endswith("models")]


def test_each_model_has_a_group_of_workers_that_fits_it(overlay):
    app = check_serve_config(embedded(overlay)).app
    for model, workers in zip(app.models, model_groups(overlay), strict=True):
        assert model.num_gpus == float(limits(workers).get("nvidia.com/gpu", 0))
        assert model.num_gpus or model.num_cpus == float(limits(workers)["cpu"])
        assert model.most_replicas <= workers["maxReplicas"]


def test_each_ingress_has_a_core_and_each_gpu_half_an_ingress(overlay):
    app = check_serve_config(embedded(overlay)).app
    if app.ingress.nodes == "head":
        cores_for_ray_and_control = 2
        cores = int(limits(groups(overlay)["headgroup"])["cpu"]) - cores_for_ray_and_control
    else:
        assert app.ingress.nodes == "dedicated"
        pods = groups(overlay)["ingress"]
        ingresses_in_pod = int(pods["resources"]["ingress"])
        assert ingresses_in_pod < int(limits(pods)["cpu"])  # Serve's proxy needs a core too
        cores = ingresses_in_pod * pods["maxReplicas"]
    gpus = sum(model.num_gpus * model.most_replicas for model in app.models)
    assert gpus / 2 <= app.ingress.most_replicas <= cores


def test_a_pod_of_several_gpus_has_shared_memory_for_nccl_beside_the_object_store():
    workers = groups(render("overlays/gpu"))["large-models"]
    template = workers["template"]
    mounts = {mount["mountPath"]: mount["name"] for mount in container(template)["volumeMounts"]}
    volumes = {volume["name"]: volume for volume in template["spec"]["volumes"]}
    shared = volumes[mounts["/dev/shm"]]["emptyDir"]
    store_gib = int(workers["rayStartParams"]["object-store-memory"]) / 2**30
    gpus = int(container(template)["resources"]["limits"]["nvidia.com/gpu"])
    assert (shared["medium"], workers["minReplicas"]) == ("Memory", 0)
    assert int(shared["sizeLimit"].removesuffix("Gi")) - store_gib >= gpus > 1


def test_the_model_has_the_sampling_defaults_of_the_shipped_config(overlay):
    model = check_serve_config(embedded(overlay)).app.models[0]
    (shipped,) = check_serve_config(SHIPPED).app.models
    assert model.sampling.temperature is not None
    assert model.name != shipped.name or model.sampling == shipped.sampling


def test_the_image_sets_what_the_launcher_does_and_where_the_driver_is():
    assignments = " ".join(re.findall(r"(?m)^ENV (.*)", DOCKERFILE))
    image = dict(assignment.split("=", 1) for assignment in shlex.split(assignments))
    for_the_driver = {
        "LD_LIBRARY_PATH": "/usr/local/nvidia/lib64",
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
    }
    assert image == SERVING | for_the_driver | {"HF_HOME": "/models"}
    # Ray sends one report even when usage statistics are off.
    assert image["RAY_USAGE_STATS_REPORT_URL"].startswith("http://127.0.0.1:")


def test_the_images_config_leaves_the_variables_to_the_image(tmp_path):
    path = tmp_path / "serve_config.yaml"
    path.write_text((ROOT / "serve_config.yaml").read_text())
    (edit,) = re.findall(r"(?m)^RUN (sed .*)", DOCKERFILE)
    subprocess.run(shlex.split(edit), cwd=tmp_path, check=True)
    assert yaml.safe_load(path.read_text()) == {
        "http_options": {"host": "0.0.0.0", "port": 8000},
        "applications": SHIPPED["applications"],
    }


def test_promtool_accepts_the_alerts_and_the_dashboards_queries(tmp_path):
    rules = render("monitoring")["PrometheusRule/rayloom"]["spec"]
    recorded = [{"record": f"query{index}", "expr": query} for index, query in enumerate(queries())]
    rules["groups"].append({"name": "queries", "rules": recorded})
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    result = subprocess.run(
        [needs.program("promtool"), "check", "rules", tmp_path / "rules.yaml"], capture_output=True
    )
    assert result.returncode == 0, result.stderr


def metrics_missing_from(server):
    """Returns the metrics that a query uses, and that the server lacks or lacks a label of."""
    labels = {}
    for family in text_string_to_metric_families(server.http.get("/metrics").text):
        for sample in family.samples:
            labels[sample.name] = sample.labels.keys()
    missing = []
    for query in queries():
        grouped_by = re.findall(r"by \(([^)]*)\)", query)
        filtered_by = re.findall(r'(\w+)=~?"', query)
        wanted_labels = set(re.findall(r"\w+", " ".join(grouped_by + filtered_by)))
        for name in re.findall(r"rayloom_\w+", query):
            if name not in labels or wanted_labels - labels[name]:
                missing.append(name)
    return missing


# test_head_loss.py boots the production overlay.
@pytest.mark.parametrize("name", ["cpu", "gpu"])
def test_the_embedded_config_boots_and_has_every_metric_in_use(
    name, scripted_folder, postgres, tmp_path
):
    document = with_logical_gpus(embedded(render(f"overlays/{name}")))
    document["applications"][0]["args"]["models"][0]["source"] = str(scripted_folder)
    (tmp_path / "admin-keys").write_text("boss\n")
    env = {
        "RAYLOOM_ADMIN_KEYS_FILE": str(tmp_path / "admin-keys"),
        "RAYLOOM_DATABASE_URL": postgres.new_database(),
        # Ray is told that this machine has a worker pod's resources.
        "RAY_OVERRIDE_RESOURCES": '{"CPU": 4, "GPU": 1}',
    }
    with serve(tmp_path, env=env, key="boss", document=document) as server:
        # A metric has no series until its event happens: a reply, an error or a cancellation.
        chunks = streamed(server, COMPLETIONS, prompt="Now start")
        assert chunks[-1]["choices"][0]["finish_reason"] == "stop"
        server.http.get("/v1/nope")
        with server.abandoned(COMPLETIONS, {"prompt": ["a"] * 2000, "ignore_eos": True}):
            eventually(lambda: server.metric("rayloom_running_sequences"))
        eventually(lambda: server.metric("rayloom_cancellations_total"))
        eventually(lambda: server.metric("rayloom_errors_total"))
        eventually(lambda: server.metric("rayloom_time_per_token_seconds_count"))
        within(90, lambda: not metrics_missing_from(server))
        assert metrics_missing_from(server) == []

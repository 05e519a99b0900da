"""What no schema checks: that the manifests agree with each other and with the server."""

import re
import shlex
import subprocess
from importlib.metadata import version

import yaml
from prometheus_client.parser import text_string_to_metric_families

from deployments.launch.ray_settings import SERVING
from deployments.launch.serve_file import check_serve_config
from tests.support import needs
from tests.support.logical_gpus import with_logical_gpus
from tests.support.manifests import pod_templates, queries, render
from tests.support.server import ROOT, eventually, serve, within
from tests.support.wire import COMPLETIONS, streamed

DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
SHIPPED = yaml.safe_load((ROOT / "serve_config.yaml").read_text())


def embedded(overlay):
    """Returns the Serve config file that an overlay's RayService holds."""
    return yaml.safe_load(overlay["RayService"]["spec"]["serveConfigV2"])


def container(template):
    return template["spec"]["containers"][0]


def environment(template):
    """Returns each variable's value, or the reference from which Kubernetes takes the value."""
    return {
        entry["name"]: entry.get("value") or entry["valueFrom"]
        for entry in container(template)["env"]
    }


def ports(template):
    return {port["name"]: port["containerPort"] for port in container(template)["ports"]}


def selected(selector, templates):
    """Returns the pod templates that a label selector matches."""
    wanted = selector["matchLabels"].items()
    return [each for each in templates if wanted <= each["metadata"]["labels"].items()]


def test_selectors_and_ports(overlay):
    templates = pod_templates(overlay)
    head = templates[0]
    policy = overlay["NetworkPolicy"]["spec"]
    monitor = render("monitoring")["PodMonitor"]
    assert selected(policy["podSelector"], templates) == templates
    assert selected(policy["ingress"][0]["from"][0]["podSelector"], templates) == templates
    assert selected(monitor["spec"]["selector"], templates) == [head]
    assert monitor["metadata"]["namespace"] == overlay["RayService"]["metadata"]["namespace"]
    opened = {port["port"] for rule in policy["ingress"] for port in rule.get("ports", [])}
    assert monitor["spec"]["podMetricsEndpoints"][0]["port"] in opened
    assert opened <= ports(head).keys()
    configured_port = check_serve_config(embedded(overlay)).port
    assert {ports(template)["serve"] for template in templates} == {configured_port}


def test_secrets_and_volumes(overlay):
    head, worker, *_ = pod_templates(overlay)
    (scrape,) = render("monitoring")["PodMonitor"]["spec"]["podMetricsEndpoints"]
    metrics_key = environment(head)["RAYLOOM_API_KEYS"]["secretKeyRef"]
    assert scrape["authorization"]["credentials"].items() <= metrics_key.items()

    (volume,) = head["spec"]["volumes"]
    mounted = volume["secret"]
    used = {(mounted["secretName"], item["key"]) for item in mounted["items"]}
    for value in [*environment(head).values(), *environment(worker).values()]:
        if isinstance(value, dict):
            used.add((value["secretKeyRef"]["name"], value["secretKeyRef"]["key"]))
    example = yaml.safe_load((ROOT / "k8s/secret.example.yaml").read_text())
    assert used == {(example["metadata"]["name"], key) for key in example["stringData"]}

    (mount,) = container(head)["volumeMounts"]
    keys_file = f"{mount['mountPath']}/{mounted['items'][0]['path']}"
    assert environment(head)["RAYLOOM_ADMIN_KEYS_FILE"] == keys_file
    claim = worker["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"]
    assert claim == overlay["PersistentVolumeClaim"]["metadata"]["name"]
    assert environment(worker)["HF_HOME"] == container(worker)["volumeMounts"][0]["mountPath"]


def test_drain_times_versions_and_sizes(overlay):
    spec = overlay["RayService"]["spec"]
    app = check_serve_config(embedded(overlay)).app
    for template in pod_templates(overlay):
        pod = template["spec"]
        node_drain_s = float(environment(template)["RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"])
        assert app.request_timeout_s < node_drain_s < pod["terminationGracePeriodSeconds"]
        assert f"USER {pod['securityContext']['runAsUser']}\n" in DOCKERFILE
        assert container(template)["image"] == "rayloom:0.1.0"
    assert app.request_timeout_s < spec["rayClusterDeletionDelaySeconds"]
    assert spec["rayClusterConfig"]["rayVersion"] == version("ray")
    groups = spec["rayClusterConfig"]["workerGroupSpecs"]
    assert len({workers["groupName"] for workers in groups}) == len(groups)
    for model, workers in zip(app.models, groups, strict=True):
        limits = container(workers["template"])["resources"]["limits"]
        assert model.num_gpus == float(limits.get("nvidia.com/gpu", 0))
        assert model.num_gpus or model.num_cpus == float(limits["cpu"])
        assert model.most_replicas <= workers["maxReplicas"]


def test_a_pod_of_several_gpus_has_shared_memory_for_nccl_beside_the_object_store():
    cluster = render("overlays/gpu")["RayService"]["spec"]["rayClusterConfig"]
    _, workers = cluster["workerGroupSpecs"]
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
    rules = render("monitoring")["PrometheusRule"]["spec"]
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


def test_the_embedded_config_boots_and_has_every_metric_in_use(
    overlay, scripted_folder, postgres, tmp_path
):
    document = with_logical_gpus(embedded(overlay))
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

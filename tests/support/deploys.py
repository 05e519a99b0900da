"""An operator's everyday changes, made on a real cluster under traffic.

`scripts/drill deploy` and tests/cluster/test_deploys.py run the same steps. Each model writes one
word over and over, so a reply shows which weights wrote each of its tokens.
"""

import contextlib
import itertools
import json
import socket
import threading
import time
from collections import Counter

import httpx
import psutil

from tests.support import models
from tests.support.freezes import frozen_ingress
from tests.support.ray_nodes import ray_cluster
from tests.support.server import bearer, eventually, serve_config
from tests.support.traces import assert_a_request_is_traced, receiving
from tests.support.wire import COMPLETIONS, RESPONSES

OLD, NEW, CANARY = " the", " and", " for"
_KEY = "boss"
_CONTEXT = 2**19
_REQUESTS_FOR_A_SECOND_INGRESS = 40
_ORIGIN = "https://chat.example.com"


def save_repeater(path, word):
    """A real checkpoint whose every next token is `word`."""
    words = models.small_tokenizer()
    sizes = {"num_hidden_layers": 1, "max_position_embeddings": _CONTEXT}
    model = models.tiny("llama", vocab_size=len(words), **sizes)
    for parameter in model.parameters():
        parameter.data.fill_(float(parameter.ndim == 1))
    (token,) = words.encode(word)
    model.model.embed_tokens.weight.data.fill_(1)
    model.lm_head.weight.data[token] = 1
    model.save_pretrained(path)
    words.save_pretrained(path)
    return str(path)


class Stream:
    """One streamed completion, read by whoever calls `read`."""

    def __init__(self, http, model, max_tokens):
        self.words = Counter()
        self.finish_reason = None
        self._http = http
        self.hangs_up = False
        self._body = {"model": model, "prompt": "a", "max_tokens": max_tokens, "stream": True}

    def read(self):
        with self._http.stream("POST", COMPLETIONS, json=self._body) as got:
            assert got.status_code == 200, got.read()
            for line in got.iter_lines():
                if self.hangs_up:
                    return
                if line.startswith("data: {"):
                    chunk = json.loads(line.removeprefix("data: "))
                    assert "error" not in chunk, chunk
                    self.words.update(chunk["choices"][0]["text"].split())
                    self.finish_reason = chunk["choices"][0]["finish_reason"]
        assert self.finish_reason, "the stream broke off"
        assert len(self.words) == 1, f"the stream mixes versions: {self.words}"


class Traffic:
    """Clients that never retry. Each asks the alias "chat" again as soon as it has its reply."""

    def __init__(self, server, streams, stream_tokens, pause_s):
        self.done = Counter()
        self.failures = []
        """The kind and the error of each request that failed."""
        self.excused = Counter()
        self.longest_wait_s = 0
        """The longest that a short request has taken."""
        # A reply names the model that answered only to a key that may use that model.
        _, headers = server.new_key(models=["chat", "main", "canary"])
        self._http = httpx.Client(base_url=server.url, headers=headers, timeout=240)
        self._stream_tokens = stream_tokens
        self._pause_s = pause_s
        self._numbers = itertools.count()
        self._ended_by_client = Counter()
        self._excused_until = 0
        self._stopping = threading.Event()
        kinds = [self.stream] * streams + [self.completion, self.stored_response]
        self._threads = [threading.Thread(target=self._repeat, args=(kind,)) for kind in kinds]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *error):
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def stream(self):
        stream = Stream(self._http, "chat", self._stream_tokens)
        stream.read()
        assert stream.words.total() == self._stream_tokens, stream.words

    def completion(self):
        """Returns the model that answered, and its text."""
        body = {"model": "chat", "prompt": f"a {next(self._numbers)}", "max_tokens": 1}
        reply = self._post(COMPLETIONS, body)
        return reply["model"], reply["choices"][0]["text"]

    def stored_response(self):
        """Unlike a completion, this needs Control."""
        reply = self._post(RESPONSES, {"model": "chat", "input": "a", "max_output_tokens": 16})
        assert reply["store"] and reply["output"], reply

    def excuse_requests_under_way(self):
        """A reply that has begun, or that is being stored, is lost with its ingress."""
        self._excused_until = time.monotonic()

    def take_failures(self):
        """Waits until each client has ended one more request, and returns the failures so far."""
        before = Counter(self._ended_by_client)
        eventually(lambda: len(self._ended_by_client - before) == len(self._threads), seconds=300)
        failures, self.failures = self.failures, []
        return failures

    def _post(self, path, body):
        began = time.monotonic()
        reply = self._http.post(path, json=body)
        self.longest_wait_s = max(self.longest_wait_s, time.monotonic() - began)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def _repeat(self, request):
        pause_s = self._pause_s if request == self.stream else max(0.1, self._pause_s / 4)
        while not self._stopping.wait(pause_s):
            began = time.monotonic()
            try:
                request()
            except (AssertionError, httpx.HTTPError) as error:
                if began < self._excused_until and request != self.completion:
                    self.excused[request.__name__] += 1
                else:
                    self.failures.append((request.__name__, repr(error)[:400]))
            self._ended_by_client[threading.get_ident()] += 1
            self.done[request.__name__] += 1


class Operator:
    """Each step makes one change, waits until it is in force, and checks what it was to do."""

    def __init__(self, cluster, server, folder, receiver):
        self.cluster = cluster
        self.server = server
        self.receiver = receiver
        self.variables = {}
        self.traffic = None
        self.sources = {
            word: save_repeater(folder / word.strip(), word) for word in (OLD, NEW, CANARY)
        }
        self.broken_source = folder / "broken"
        self.broken_source.mkdir()
        self.args = {
            "models": [self._entry("main", OLD)],
            "aliases": [{"name": "chat", "targets": [{"model": "main"}]}],
            "ingress": {"max_replicas": 2, "scale_down_after_s": 1},
            "access_log": False,
        }
        self.args["ingress"]["target_ongoing_requests"] = _REQUESTS_FOR_A_SECOND_INGRESS

    def apply(self, until="RUNNING", **changes):
        """Runs `serve deploy`, and waits until the application has taken the file and settled."""
        with self.applying(until, **changes):
            pass

    @contextlib.contextmanager
    def applying(self, until="RUNNING", **changes):
        """Like `apply`, but runs the block before it waits."""
        self.args |= changes
        earlier = self.application()
        document = serve_config(self.cluster.http_port, **self.args)
        if self.variables:
            document["applications"][0]["runtime_env"] = {"env_vars": self.variables}
        self.cluster.deploy(document)
        yield

        def has_settled():
            app = self.application()
            is_new = app.get("last_deployed_time_s") != earlier.get("last_deployed_time_s")
            return is_new and app["status"] == until

        eventually(has_settled, seconds=300)

    def application(self):
        return self.cluster.applications().get("rayloom", {})

    def pids(self, model):
        return {replica["pid"] for replica in self.server.replicas(model)}

    def word_of(self, model):
        body = {"model": model, "prompt": "a", "max_tokens": 1}
        reply = self.server.http.post(COMPLETIONS, json=body).raise_for_status()
        return reply.json()["choices"][0]["text"]

    def ingress_states(self):
        replicas = self.application()["deployments"]["ingress"]["replicas"]
        return [replica["state"] for replica in replicas]

    def change_a_server_setting(self):
        def allows_the_origin():
            reply = self.server.http.get("/health", headers={"Origin": _ORIGIN})
            return "access-control-allow-origin" in reply.headers

        assert not allows_the_origin()
        # Turning traces on restarts no model either.
        self.variables = self.receiver.variables
        with self._keeping("main"):
            self.apply(cors_origins=[_ORIGIN], log_level="warning")
        assert allows_the_origin()
        assert_a_request_is_traced(self.server, self.receiver, "main")

    def add_a_model(self):
        with self._keeping("main"):
            self.apply(models=[*self.args["models"], self._entry("canary", CANARY)])
        # The application was not RUNNING before the model served.
        assert self.server.models()["canary"]["state"] == "serving"
        assert self.word_of("canary") == CANARY

    def change_a_source(self):
        (old_pid,) = self.pids("main")
        stream = Stream(self.server.http, "main", _CONTEXT - 8)
        threading.Thread(target=stream.read, daemon=True).start()
        eventually(lambda: stream.words)
        entries = [self._entry("main", NEW), self._entry("canary", CANARY)]
        with self._keeping("canary"), self.applying(models=entries):
            eventually(lambda: len(self.pids("main") - {old_pid}) == 1, seconds=300)
            eventually(lambda: self.server.models()["main"]["rollout"] is None)
            eventually(lambda: self.word_of("main") == NEW)
            # Only this stream keeps the old replica, and the old ingress, running.
            written = stream.words.total()
            eventually(lambda: stream.words.total() > written)
            assert psutil.pid_exists(old_pid)
            stream.hangs_up = True
        assert list(stream.words) == [OLD.strip()]
        eventually(lambda: not psutil.pid_exists(old_pid))
        eventually(lambda: len(self.cluster.applications()) == 3)

    def change_to_a_broken_source(self):
        broken = self._entry("main", NEW) | {"source": str(self.broken_source)}
        with self._keeping("main"), self._keeping("canary"):
            self.apply(until="DEPLOY_FAILED", models=[broken, self._entry("canary", CANARY)])
        assert "config.json" in json.dumps(self.application()["deployments"])
        assert "config.json" in self.server.models()["main"]["rollout"]["error"]
        assert self.server.metric("rayloom_rollout_failed", model="main") == 1
        assert self.word_of("main") == NEW

    def shift_a_canary(self):
        def answers_with(canary_weight):
            targets = [{"model": "main", "weight": 100 - canary_weight}]
            targets.append({"model": "canary", "weight": canary_weight})
            self.server.admin("POST", "aliases", name="chat", targets=targets)
            return {self.traffic.completion() for _ in range(30)}

        with self._keeping("main"), self._keeping("canary"):
            assert answers_with(0) == {("main", NEW)}
            assert answers_with(50) == {("main", NEW), ("canary", CANARY)}
            assert answers_with(100) == {("canary", CANARY)}

    def scale_an_ingress_away(self):
        with self._keeping("main"), self._keeping("canary"):
            with self._unfinished_uploads(_REQUESTS_FOR_A_SECOND_INGRESS + 1):
                eventually(lambda: self.ingress_states() == ["RUNNING"] * 2, seconds=200)
            eventually(lambda: self.ingress_states() == ["RUNNING"], seconds=200)

    def freeze_the_ingress(self):
        with self._keeping("main"), self._keeping("canary"), frozen_ingress(self.server):
            self.traffic.excuse_requests_under_way()

    def _entry(self, name, word):
        entry = {"name": name, "source": self.sources[word], "num_threads": 1, "kv_cache_gb": 0.25}
        return entry | {"speculation": "none", "sampling": {"temperature": 0}}

    @contextlib.contextmanager
    def _keeping(self, model):
        before = self.pids(model)
        yield
        assert before and self.pids(model) == before, f"{model} was restarted"

    @contextlib.contextmanager
    def _unfinished_uploads(self, count):
        """Requests that count towards the ingress's load, and cost it nothing."""
        head = f"POST {COMPLETIONS} HTTP/1.1\r\nHost: a\r\nx-api-key: {_KEY}\r\n"
        with contextlib.ExitStack() as connections:
            for _ in range(count):
                connection = socket.create_connection(("127.0.0.1", self.server.port))
                connections.enter_context(connection)
                connection.sendall(f"{head}Content-Length: 9\r\n\r\n{{".encode())
            yield


STEPS = (
    Operator.change_a_server_setting,
    Operator.add_a_model,
    Operator.change_a_source,
    Operator.change_to_a_broken_source,
    Operator.shift_a_canary,
    Operator.scale_an_ingress_away,
    Operator.freeze_the_ingress,
)


@contextlib.contextmanager
def operated_cluster(folder, **traffic):
    """Starts a cluster with `ray start`, and deploys one model. Its `traffic` is yet to start."""
    env = {"RAYLOOM_ADMIN_KEYS": _KEY, "RAYLOOM_CLIENT_TIMEOUT_S": "300"}
    with receiving() as receiver, ray_cluster(folder, env) as cluster, cluster.head() as head:
        operator = Operator(cluster, head.server(_KEY), folder, receiver)
        operator.apply()
        assert operator.server.http.get("/ready", headers=bearer(_KEY)).status_code == 200
        operator.traffic = Traffic(operator.server, **traffic)
        yield operator

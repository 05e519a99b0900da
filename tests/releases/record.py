"""Records what a release offers and stores, by running it. Run this once for each release:

    git worktree add ../release COMMIT
    .venv/bin/python -m tests.releases.record ../release

It writes tests/releases/recorded/COMMIT, where the tests find it. Do not edit those files.
"""

import argparse
import contextlib
import json
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import yaml

from tests.releases import program, replies, routes, stored
from tests.releases.recordings import RECORDED
from tests.support import agent, models, needs
from tests.support.postgres import running_postgres
from tests.support.server import eventually, serve

# The longest that the setting allows, about 300 years, so that the recorded responses stay valid.
_KEEP_RESPONSES_S = 10**10
# Comments, psql's commands and session settings, which differ between versions of PostgreSQL.
_NOT_DATA = ("--", "\\", "SET ", "SELECT pg_catalog")


def released_server(checkout, folder, database_url, other_models):
    return serve(
        folder,
        command=[checkout / "scripts/serve"],
        env={"RAYLOOM_ADMIN_KEYS": "recorder", "RAYLOOM_DATABASE_URL": database_url},
        key="recorder",
        models=[stored.SMOL_ENTRY, *other_models],
        keep_responses_s=_KEEP_RESPONSES_S,
    )


def record_answers(server, path):
    keys, paths = stored.fill(server)
    answers = stored.read_back(server, keys, paths)
    write_yaml(path, {"keys": keys, "paths": paths, "answers": answers})


def record_on_sqlite(checkout, folder, target):
    """Writes the SQLite dump, and returns the parts of the interface that need keys."""
    scripted = {"name": "scripted", "source": str(models.save_scripted(folder / "scripted"))}
    with released_server(checkout, folder, f"sqlite:///{folder}/db", [scripted]) as server:
        record_answers(server, target / "sqlite.yaml")
        with contextlib.closing(sqlite3.connect(folder / "db")) as connection:
            write_lines(target / "sqlite.sql", connection.iterdump())

        routes.provoke_metrics(server)
        eventually(lambda: server.metric("rayloom_cancellations_total"))
        return {
            "routes": routes.routes(server),
            "request_fields": routes.request_fields(server),
            "operator_replies": replies.operator_replies(server),
            "metrics": routes.metrics(server),
        }


def record_on_postgres(checkout, folder, target):
    """Writes the PostgreSQL dump, and returns the parts of the interface that need more models."""
    other_models = [
        {"name": "agent", "source": str(agent.save(folder / "agent"))},
        {"name": models.EMBEDDER},
        {"name": models.RERANKER},
    ]
    with running_postgres() as postgres:
        url = postgres.new_database()
        with released_server(checkout, folder, url, other_models) as server:
            record_answers(server, target / "postgresql.yaml")
            command = [needs.program("pg_dump"), "--inserts", "--no-owner", "--no-acl", url]
            dump = subprocess.check_output(command, text=True).splitlines()
            statements = [line for line in dump if line and not line.startswith(_NOT_DATA)]
            write_lines(target / "postgresql.sql", statements)
            return {"model_replies": replies.model_replies(server)}


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))


def write_yaml(path, value):
    path.write_text(yaml.safe_dump(value, default_flow_style=None, width=90, allow_unicode=True))


def main():
    parser = argparse.ArgumentParser(description="Records what a release offers and stores.")
    parser.add_argument("checkout", type=Path, help="a checkout of the release")
    checkout = parser.parse_args().checkout.resolve()

    def output_of(*command):
        return subprocess.check_output(command, cwd=checkout, text=True).strip()

    output_of(checkout / "scripts/install")
    target = RECORDED / output_of("git", "rev-parse", "--short=7", "HEAD")
    target.mkdir(parents=True, exist_ok=True)
    interface = json.loads(output_of(checkout / ".venv/bin/python", program.__file__))
    for record in (record_on_sqlite, record_on_postgres):
        with tempfile.TemporaryDirectory() as folder:
            interface |= record(checkout, Path(folder), target)
    write_yaml(target / "interface.yaml", interface)
    print(f"Wrote {target}")


if __name__ == "__main__":
    main()

import pytest

from deployments.contracts.keys import hash_key
from deployments.control.key_sources import read_configured_keys


@pytest.fixture
def key_file(tmp_path, monkeypatch):
    for name in ("RAYLOOM_API_KEYS", "RAYLOOM_ADMIN_KEYS", "RAYLOOM_ADMIN_KEYS_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("RAYLOOM_API_KEYS_FILE", str(tmp_path / "keys"))
    return tmp_path / "keys"


def test_a_scrape_key_that_is_also_an_ordinary_key_keeps_its_rights(key_file, monkeypatch):
    key_file.write_text("both")
    monkeypatch.setenv("RAYLOOM_METRICS_KEYS", "both,scraper")
    keys, _ = read_configured_keys()
    assert [keys[hash_key(secret)].scrapes_only for secret in ("both", "scraper")] == [False, True]


@pytest.mark.parametrize(
    "content",
    [
        b"One\nt#wo",
        b"One,t#wo,\n",
        b"\xef\xbb\xbfOne\r\n\r\n  t#wo \t\r\n",
        b"# the team's keys\n\"One\"  # first\r't#wo'\r",
        "One\r\nt#wo\r\n".encode("utf-16"),
    ],
)
def test_a_key_file_as_people_save_it(key_file, content):
    key_file.write_bytes(content)
    keys, problems = read_configured_keys()
    assert (set(keys), problems) == ({hash_key("One"), hash_key("t#wo")}, [])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        (b"\n# none\n", "holds no key"),
        (b"ok\nhunter2 two", "line 2"),
        (b"hunter2\xe9", "UTF-8"),
    ],
)
def test_a_problem_is_named_without_the_key(key_file, content, words):
    if content is not None:
        key_file.write_bytes(content)
    (problem,) = read_configured_keys().problems
    assert words in problem
    assert "hunter2" not in problem


def test_a_key_in_both_lists_is_an_admins(key_file, monkeypatch):
    key_file.write_text("both\nuser")
    monkeypatch.setenv("RAYLOOM_ADMIN_KEYS", " both , boss")
    keys = read_configured_keys().by_hash
    is_admin = {secret: keys[hash_key(secret)].admin for secret in ("both", "user", "boss")}
    assert is_admin == {"both": True, "user": False, "boss": True}

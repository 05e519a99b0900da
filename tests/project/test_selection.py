"""That `scripts/test --quick` leaves out only the tests that start Ray, and that --order works."""

import itertools

import pytest

from tests.support import selection
from tests.support.server import serve

SAMPLE = """
import pytest
from tests.support.server import serve

@pytest.fixture
def started():
    yield serve

@pytest.fixture
def client(started): ...

@pytest.fixture
def server(): ...

def test_through_fixtures(client): ...
def test_directly(): serve()
def test_with_a_fake_server(server): ...
"""


def test_a_test_needs_ray_if_it_or_any_of_its_fixtures_calls_serve(pytester):
    tests = pytester.getitems(SAMPLE)
    needing = [test.name for test in tests if selection.starts_server(test)]
    assert (len(tests), needing) == (3, ["test_through_fixtures", "test_directly"])


def start_through_a_helper(folder):
    with serve(folder, command=["false"]):
        pass


def test_a_server_does_not_start_in_a_test_that_is_not_marked(tmp_path):
    with pytest.raises(AssertionError, match=r"pytest\.mark\.ray"):
        start_through_a_helper(tmp_path)


def test_a_shuffle_follows_its_seed_and_keeps_folders_and_files_together(pytester):
    source = "".join(f"def test_{number}(): ...\n" for number in range(4))
    names = [f"{folder}/test_{folder}{number}" for folder in "abc" for number in range(3)]
    pytester.makepyfile(**dict.fromkeys(names, source))
    collected, _ = pytester.inline_genitems()

    def shuffled(seed):
        tests = list(collected)
        selection.shuffle(tests, seed)
        return tests

    tests = shuffled("1")
    assert collected != tests == shuffled("1") != shuffled("2")
    assert len(list(itertools.groupby(test.path.parent for test in tests))) == 3
    assert len(list(itertools.groupby(test.path for test in tests))) == 9

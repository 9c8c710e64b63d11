"""Fixtures, and the closing line that tests/run.sh adds up."""

import contextlib
import faulthandler

import pytest

import support


@pytest.fixture(autouse=True)
def end_if_stuck():
    faulthandler.dump_traceback_later(120, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def serve():
    """serve(One=function, ...) gives an object with `server`, `address`, `channel` and `stub`."""
    with contextlib.ExitStack() as stack:
        yield lambda **arguments: stack.enter_context(support.serving(**arguments))


@pytest.fixture(params=["shm", "tcp", "grpc"])
def lane(request):
    return request.param


def pytest_unconfigure(config):
    counts = config.pluginmanager.get_plugin("terminalreporter").stats
    passed, failed, errors, skipped = (len(counts.get(kind, ()))
                                       for kind in ("passed", "failed", "error", "skipped"))
    print(f"python: {passed} passed, {failed + errors} failed, {skipped} skipped")

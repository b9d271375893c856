"""Settings and fixtures that all the tests share."""

import gc
import os
import shutil
import signal
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

ROOT = Path(__file__).parents[1]

QUICK = str(ROOT / "tests" / "quick")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), QUICK]))

# pytest has already read these. They would be wrong for tests that start their own pytest.
os.environ.pop("PYTEST_ADDOPTS", None)

# A shell's background job ignores Ctrl+C, and so would every process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _away_from_the_developers_own_work(tmp_path_factory):
    """Isolates tests from the developer's cache, editor and Jupyter servers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOSTWAIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("JUPYTER_RUNTIME_DIR", str(tmp_path_factory.mktemp("runtime")))
        for name in list(os.environ):
            if name.startswith(("JPY_", "JUPYTER_SERVER_", "VSCODE_PID", "TERM_PROGRAM")):
                patch.delenv(name)
        yield


@pytest.fixture(scope="module", autouse=True)
def _short_collections():
    """Speeds up garbage collection, by excluding torch's objects and thousands of test items."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def shared():
    """Reference cases and recordings that are kept beside the repository, not in it."""
    folder = ROOT.parent / "shared"
    if not (folder / "cases").is_dir():
        pytest.skip("no reference material beside the repository")
    return folder


@pytest.fixture
def page():
    """A Chromium page. The test fails if the page asks for anything beyond this machine."""
    playwright = pytest.importorskip("playwright.sync_api")
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("Chromium is not on the PATH")
    outside = []

    def is_outside(url):
        parts = urlsplit(url)
        return parts.scheme.startswith("http") and parts.hostname not in ("localhost", "127.0.0.1")

    def refuse(route):
        outside.append(route.request.url)
        route.abort()

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=["--disable-gpu"])
        context = browser.new_context(viewport={"width": 1280, "height": 900})
        context.set_default_timeout(90_000)
        context.route(is_outside, refuse)
        yield context.new_page()
        browser.close()
    assert outside == []


@pytest.fixture(autouse=True)
def distributions_check_their_arguments():
    """Keeps argument validation on in torch.distributions.

    The first torch.compile in a process turns it off permanently, and other tests count the waits
    that it causes.
    """
    yield
    if distributions := sys.modules.get("torch.distributions"):
        distributions.Distribution.set_default_validate_args(True)

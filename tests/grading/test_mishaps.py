"""Tests grading with killed processes, a full disk, a second grader, high load and huge files."""

import glob
import os
import random
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from grading.courses import COMMAND, TINY
from hostwait.notebooks import files
from hostwait.notebooks.lesson import Lesson
from hostwait.runner.grader.run import Runner
from hostwait.runner.limits import Limits
from hostwait.runner.sandbox import unavailable

linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's own tools")

DOUBLES = [
    "double = lambda n: 2 * n",
    "double = abs",
    "import os\ndouble = lambda n: os._exit(1)",
    "import random\ndouble = lambda n: 2 * n if random.random() < 0.8 else 0",
    "math.tau = 2\ndouble = lambda n: math.tau * n",
    "double = lambda n: math.tau * n",
]


def enrol(room, students):
    for number in students:
        room.hand_in(f"s{number:03}", room.right(double=DOUBLES[number % len(DOUBLES)]))


def everything(room):
    """Returns everything that grading has written."""
    made = [path for step in ("autograded", "feedback") for path in (room.root / step).rglob("*")]
    written = {path.relative_to(room.root): path.is_file() and path.read_bytes() for path in made}
    return room.current_rows(), written


@pytest.mark.trial
def test_scores_depend_on_neither_jobs_nor_order(tiny, tmp_path):
    other = tiny.copy_to(tmp_path / "other")
    enrol(tiny, range(12))
    tiny.grade("--jobs", "1")
    for students in (range(11, 4, -1), range(5)):
        enrol(other, students)
        other.grade("--jobs", "5")
    assert everything(other) == everything(tiny)
    assert [tiny.rows[f"s{number:03}"].score for number in (0, 1, 2, 4, 5)] == [4, 2, 2, 4, 2]


@pytest.mark.trial
def test_new_interpreters_give_what_forks_give(tiny):
    enrol(tiny, range(4))
    tiny.hand_in("s004", tiny.right(area="while True: pass"))
    lesson, outcomes = Lesson.read(tiny.source), []
    for fork in (False, sys.platform == "linux"):
        with Runner([lesson], sandbox=not unavailable(), fork=fork, limits=Limits(0.5)) as runner:
            outcomes.append([runner.run(lesson, tiny.folder(f"s{n:03}")) for n in range(5)])
    assert outcomes[0] == outcomes[1]
    assert [each.status for each in outcomes[0][2:]] == ["crashed", "graded", "timeout"]


@linux
@pytest.mark.trial
def test_time_spent_queueing_for_a_core_is_not_counted(tiny):
    tiny.configure("c.GradeSubmission.timeout = 1")
    slow = "import time\nend = time.process_time() + 0.4\nwhile time.process_time() < end: pass"
    for number in range(6):
        tiny.hand_in(f"s{number}", tiny.right().add("setup", slow))
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        rows = tiny.grade("--jobs", "6")
    finally:
        os.sched_setaffinity(0, cores)
    assert {(row.status, row.score) for row in rows.values()} == {("graded", 4)}


def kill_at_random(room, chance):
    """Kill a grader somewhere between its first result and its last page of feedback."""
    class_size = len(room.course.submitters())
    folder, pattern = chance.choice(
        [("autograded", ".*/*/new"), ("autograded", f"s*/{TINY}"), ("feedback", f"s*/{TINY}")]
    )
    count = chance.randrange(1, min(class_size, 25))
    with subprocess.Popen([*COMMAND, "grade"], cwd=room.root, stdout=subprocess.DEVNULL) as grader:
        started = []
        while grader.poll() is None:
            try:
                started = started or psutil.Process(grader.pid).children(recursive=True)
                if len(list((room.root / folder).glob(pattern))) >= count:
                    time.sleep(chance.uniform(0, 0.02))
                    started += psutil.Process(grader.pid).children(recursive=True)
                    break
            except (OSError, psutil.Error):
                continue
            time.sleep(0.02)
        grader.kill()
    wait_for_the_end_of(started)


def wait_for_the_end_of(started):
    deadline = time.monotonic() + 30
    while alive := [each for each in started if each.is_running() and _is_live(each)]:
        assert time.monotonic() < deadline, alive
        time.sleep(0.05)


def _is_live(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.trial
@pytest.mark.parametrize(("kills", "size"), [(2, 8), (20, 30)])
def test_a_killed_grader_finishes_as_an_undisturbed_one_does(tiny, tmp_path, kills, size):
    enrol(tiny, range(size))
    calm = tiny.copy_to(tmp_path / "calm")
    calm.grade()
    chance = random.Random(kills)
    for number in range(kills):
        room = tiny.copy_to(tmp_path / f"killed-{number}")
        kill_at_random(room, chance)
        for student, row in room.current_rows().items():
            assert row == calm.rows[student] or (row.status, row.score) == ("ungraded", None)
        room.grade()
        assert everything(room) == everything(calm)
        assert files.digest(room.root / "submitted") == files.digest(tiny.root / "submitted")


@linux
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL] if os.name == "posix" else [])
@pytest.mark.trial
def test_a_grader_that_is_stopped_takes_its_running_notebooks_with_it(tiny, tmp_path, how):
    tiny.hand_in("a", tiny.right(double="import os\nos.system('touch running; sleep 600')"))
    tiny.configure("c.GradeSubmission.timeout = 600")
    (scratch := tmp_path / "scratch").mkdir()
    environment = {**os.environ, "TMPDIR": str(scratch)}
    with subprocess.Popen([*COMMAND, "grade"], cwd=tiny.root, env=environment) as grader:
        while grader.poll() is None and not glob.glob(f"{scratch}/*/*/running"):
            time.sleep(0.1)
        started = psutil.Process(grader.pid).children(recursive=True)
        grader.send_signal(how)
    assert len(started) >= 3
    wait_for_the_end_of(started)
    assert list(scratch.iterdir()) == []
    assert tiny.current_rows()["a"].status == "ungraded"


@pytest.mark.trial
def test_a_second_grader_is_turned_away(tiny):
    enrol(tiny, [0])
    with tiny.course.lock():
        done = subprocess.run([*COMMAND, "grade"], cwd=tiny.root, capture_output=True, text=True)
    assert done.returncode == 1 and "Another hostwait command" in done.stderr
    assert not (tiny.root / "autograded").exists()


@linux
@pytest.mark.parametrize("free_kb", [pytest.param(0, marks=pytest.mark.trial), 20])
def test_a_full_disk_is_named_and_damages_nothing(tiny, tmp_path, free_kb):
    own_mounts = ["unshare", "--user", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.call([*own_mounts, "true"]):
        pytest.skip("cannot mount a small disk")
    enrol(tiny, range(3))
    tiny.grade()
    tiny.mark("s000", "why", manual_score=1)
    before = tiny.current_rows()
    (tmp_path / "disk").mkdir()
    script = f"""set -e
        mount -t tmpfs -o size=4m none disk; cp -a course disk; rm -rf course
        head -c {free_kb}k /dev/zero > disk/spare; cat /dev/zero > disk/filler 2> /dev/null || true
        rm disk/spare; (cd disk/course; "$@" grade --force) || true; cp -a disk/course ."""
    command = [*own_mounts, "sh", "-c", script, "sh", *COMMAND]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "The disk is full" in done.stderr and "Traceback" not in done.stderr
    assert tiny.current_rows() == before
    assert tiny.grade("--force") == before


@linux
@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("'{' + ' ' * (MOST + 1)", "larger than 64 MB"),
        ("'{\"cells\":' * (MOST // 9)", "levels deep"),
        ("'[' + '{},' * (MOST // 3 - 1)", "JSON tokens"),
        ("'\"' + '\\\\\"' * (MOST // 2 - 1)", "not a notebook"),
    ],
)
def test_a_notebook_past_a_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path, content, says):
    script = f"""
import pathlib, resource
from hostwait.notebooks.files import MAX_NOTEBOOK_BYTES as MOST
from hostwait.notebooks.reading import Unreadable, read_cells
path = pathlib.Path("big.ipynb")
path.write_text({content})
resource.setrlimit(resource.RLIMIT_AS, (300 << 20, 300 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
try:
    read_cells(path)
except Unreadable as error:
    print(error)
path.unlink()"""
    assert says in subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)

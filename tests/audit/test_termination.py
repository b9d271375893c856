"""SIGTERM ends a child as it would with no audit, and the child's waits are still reported."""

import sys
import textwrap

import pytest

from hostwait.audit import termination

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and fork")

PARENT = """
import ctypes, multiprocessing, os, signal, threading, time, torch
def read(): torch.ones(1, device="cuda").item()
context = multiprocessing.get_context("fork")
ready = context.Event()
def start(target):
    child = context.Process(target=target)
    child.start()
    return child
def stop(child):
    child.terminate()
    child.join(30)
    print(child.exitcode)
    child.kill()
read()
"""


@pytest.fixture
def audit(audit_script):
    """Returns the children's exit codes, the number of waits, and why the gate failed."""

    def run(source):
        done = audit_script(PARENT + textwrap.dedent(source), options=["--max-waits", "9"])
        codes = [line for line in done.out.splitlines() if line.lstrip("-").isdecimal()]
        return list(map(int, codes)), sum(count for *_, count in done.waits), done.reasons

    return run


def test_a_child_that_has_only_just_been_forked(audit):
    source = "for _ in range(10): stop(start(lambda: time.sleep(99)))"
    assert audit(source) == ([-15] * 10, 1, [])


def test_a_child_that_sleeps_through_the_signal(audit):
    # If another thread receives the signal, the main thread keeps sleeping. The same happens when a
    # signal arrives just before the main thread sleeps, as it does in about one worker pool in 100.
    source = """
        def signal_this_thread():
            time.sleep(0.5)
            signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
        def work():
            read()
            threading.Thread(target=signal_this_thread).start()
            context.Semaphore(0).acquire()
        child = start(work)
        child.join(30)
        print(child.exitcode)
        child.kill()
    """
    assert audit(source) == ([-15], 2, [])


def test_a_child_that_stays_in_native_code_dies_unaudited(audit, monkeypatch):
    monkeypatch.setattr(termination, "_NATIVE_CODE_TIMEOUT_S", 0.2)
    source = """
        command = b"touch inside; while kill -0 $PPID; do sleep 0.1; done"
        child = start(lambda: ctypes.CDLL(None).system(command))
        while not os.path.exists("inside"): time.sleep(0.01)
        stop(child)
    """
    assert audit(source) == ([-15], 1, ["unaudited"])


def test_a_child_that_is_writing_its_trace_finishes_that_first(audit):
    source = """
        import pickle
        def work():
            read()
            dumps = pickle.dumps
            pickle.dumps = lambda run: (signal.raise_signal(signal.SIGTERM), dumps(run))[1]
        child = start(work)
        child.join()
        print(child.exitcode)
    """
    assert audit(source) == ([-15], 2, [])


@pytest.mark.parametrize("where", ["parent", "child"])
def test_the_programs_own_handler_is_called_once_and_given_time(audit, monkeypatch, where):
    monkeypatch.setattr(termination, "_NATIVE_CODE_TIMEOUT_S", 0.2)
    source = f"""
        calls = []
        def catch(): signal.signal(signal.SIGTERM, lambda *_: calls.append(1))
        def work():
            {"catch()" * (where == "child")}
            ready.set()
            while not calls: time.sleep(0.01)
            time.sleep(0.6), read(), print(len(calls))
        {"catch()" * (where == "parent")}
        child = start(work)
        ready.wait(), stop(child)
    """
    assert audit(source) == ([1, 0], 2, [])


def test_a_handler_may_put_back_the_one_before_it(audit, monkeypatch):
    monkeypatch.setattr(termination, "_NATIVE_CODE_TIMEOUT_S", 2)
    source = """
        def work():
            before = signal.signal(signal.SIGTERM, lambda *_: signal.signal(signal.SIGTERM, before))
            signal.raise_signal(signal.SIGTERM)
            time.sleep(2.5), read()
        child = start(work)
        child.join()
        print(child.exitcode)
    """
    assert audit(source) == ([0], 2, [])


def test_a_grandchilds_signal_does_not_end_its_parent(audit):
    source = """
        def work():
            child = start(lambda: (signal.signal(15, lambda *_: os._exit(0)), ready.set(), nap()))
            ready.wait(), stop(child), time.sleep(0.5), read()
        def nap():
            while True: time.sleep(0.01)
        child = start(work)
        child.join()
        print(child.exitcode)
    """
    assert audit(source) == ([0, 0], 2, [])


@pytest.mark.trial
def test_a_thousand_pools_end(audit):
    source = """
        for _ in range(1000):
            with context.Pool(2) as pool: pool.map(abs, [1])
    """
    assert audit(source) == ([], 1, [])

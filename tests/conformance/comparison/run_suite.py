"""Runs a suite on the CUDA build, stores the results (verdicts), and compares the simulator."""

import gc
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from conformance.cases import CASES
from conformance.claim import Claim, claims_in
from conformance.comparison import catalogue, reference, refusals
from conformance.comparison.catalogue import Calls
from conformance.comparison.isolation import Failure, isolated
from conformance.comparison.sides import CUDA_BUILD, SIMULATOR, Outcome
from conformance.exceptions import excuse
from conformance.verdicts import Verdicts

SHARED = Path(__file__).resolve().parents[4] / "shared"
BATCH = 50  # Subjects that share a process. A claim runs alone, for a clean allocator.
Subject = Claim | Calls
Simulated = dict[str, Outcome] | Failure | None


def _subjects(suite: str) -> Sequence[Subject]:
    if suite == "operators":
        return [Calls(name) for name in catalogue.operators()]
    if suite == "cases":
        return [case.claim() for case in CASES]
    if suite == "reference":
        return reference.claims(SHARED) if (SHARED / "cases").is_dir() else []
    return claims_in(suite.removeprefix("claims/"))


def _prepare_to_fork(subjects: Sequence[Subject]) -> None:
    """Imports modules before forking, so that each process need not import them again."""
    texts = (s.setup + s.statement for s in subjects if isinstance(s, Claim))
    if any(re.search("optim|compile|checkpoint|deterministic", text) for text in texts):
        import torch._dynamo  # noqa: F401
    gc.freeze()


def _is_stored(subject: Subject, verdicts: Verdicts) -> bool:
    calls = verdicts.subjects.get(subject.name)
    return calls is not None and (isinstance(subject, Calls) or subject.key in calls)


def run_suite(suite: str, pattern: str, resume: bool, verbose: bool, check: bool) -> bool | None:
    """Returns whether the suite passed, or None if no name matched.

    With `check`, nothing is stored, and a verdict that differs from the stored one is a failure.
    """
    if suite == "refusals":
        return refusals.survey(pattern, resume)
    everything = _subjects(suite)
    subjects = [subject for subject in everything if re.search(pattern, subject.name)]
    if not subjects:
        return None
    _prepare_to_fork(subjects)
    verdicts = Verdicts.load(suite)
    if verdicts.torch != torch.__version__:
        if verdicts.torch and (pattern or check):
            print(f"{suite} has the verdicts of torch {verdicts.torch}. Run all of it again.")
            return False
        verdicts = Verdicts(suite, torch.__version__)
    names = {subject.name for subject in everything}
    verdicts.subjects = {name: calls for name, calls in verdicts.subjects.items() if name in names}
    batch = 1 if suite.startswith("claims/") else BATCH
    failures, should_save = 0, not check and suite != "reference"

    wanted = [subject for subject in subjects if not (resume and _is_stored(subject, verdicts))]
    try:
        results = isolated(lambda subject: subject.run(CUDA_BUILD), wanted, batch)
        for done, (subject, calls) in enumerate(zip(wanted, results, strict=True), 1):
            if done % 100 == 0 and should_save:
                verdicts.save()
                print(f"{suite}: ran {done} of {len(wanted)}", flush=True)
            stored = verdicts.subjects.pop(subject.name, None)
            if not isinstance(calls, Failure):
                verdicts.subjects[subject.name] = calls
                if check and suite != "reference" and calls != stored:
                    print(f"VERDICT CHANGED  {subject.name}: {stored} is now {calls}", flush=True)
                    failures += 1
            elif not excuse(subject.name):
                print(f"NO VERDICT  {subject.name}\n{calls.reason}", flush=True)
                failures += 1
    finally:
        if should_save:
            verdicts.save()

    with_verdict = [subject for subject in subjects if subject.name in verdicts.subjects]
    tally: Counter[str] = Counter()
    results = isolated(_simulate, with_verdict, BATCH)
    for subject, calls in zip(with_verdict, results, strict=True):
        if verbose:
            _show(subject, calls, verdicts.subjects[subject.name])
        for complaint in compare(subject, calls, verdicts.subjects[subject.name], tally):
            print(complaint, flush=True)
            failures += 1
    counts = ", ".join(f"{count:,} {what}" for what, count in sorted(tally.items()))
    print(f"{suite}, on torch {torch.__version__}: {counts}; {failures} to fix", flush=True)
    return not failures


def _simulate(subject: Subject) -> Simulated:
    return None if isinstance(subject, Claim) and not subject.simulated else subject.run(SIMULATOR)


def compare(
    subject: Subject,
    simulated: Simulated,
    verdicts: dict[str, Outcome],
    tally: Counter[str],
) -> Iterator[str]:
    """Counts the calls that both sides made, and yields a message for each mismatch."""
    if isinstance(simulated, Failure):
        yield f"SIMULATOR FAILS  {subject.name}\n{simulated.reason}"
        return
    for key, found in (verdicts if simulated is None else simulated).items():
        verdict = verdicts.get(key)
        if verdict is None:
            tally["without a verdict"] += 1
            continue
        label = subject.name if isinstance(subject, Claim) else f"{subject.name} {key}"
        differences = subject.differences(found, verdict)
        if excuse(subject.name, label):
            tally["set aside"] += 1
        elif faults := subject.faults(verdict):
            yield f"WRONG CLAIM  {label}: on the CUDA build, {'; '.join(faults)}"
        elif simulated is None:
            tally["of the CUDA build alone"] += 1
        elif "simulated GPU does not support" in found.error:
            tally["not supported by the simulator"] += 1
        elif differences:
            yield f"SIMULATOR DIFFERS  {label}: {'; '.join(differences)}"
        elif verdict.error:
            tally["agree and raise"] += 1
        else:
            tally["agree and wait" if verdict.waits else "agree and do not wait"] += 1
            tally["of all these launch alike"] += found.launches == verdict.launches


def _show(subject: Subject, simulated: Simulated, verdicts: dict[str, Outcome]) -> None:
    samples = subject.samples() if isinstance(subject, Calls) else {}
    for key, verdict in verdicts.items():
        sample = samples.get(key.partition(".")[0])
        print(subject.name, f"{key} {catalogue.sketch(sample)}" if sample else "")
        print(f"    CUDA build  {verdict}")
        print(f"    simulator   {simulated.get(key) if isinstance(simulated, dict) else None}")

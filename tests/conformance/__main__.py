"""The command line of `make conformance`."""

import argparse
import sys
from pathlib import Path

from hostwait import hollow

CLAIMS = [f"claims/{path.stem}" for path in Path(__file__).with_name("claims").glob("[!_]*.py")]
SUITES = ["refusals", "cases", "reference", *sorted(CLAIMS), "operators"]


def _chosen(parser: argparse.ArgumentParser, words: list[str]) -> list[str]:
    named = {word: [s for s in SUITES if word in (s, *s.split("/"))] for word in words}
    if unknown := [word for word in words if not named[word]]:
        parser.error(f"there is no suite {unknown[0]!r}. Choose from {', '.join(SUITES)}.")
    return [s for s in SUITES if not words or any(s in found for found in named.values())]


def main() -> int:
    parser = argparse.ArgumentParser(
        "make conformance ARGS=",
        description="Runs programs on torch's CUDA build, stores its verdicts, and compares the "
        "simulator with them.",
    )
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)} (default: all)")
    parser.add_argument("-k", default="", metavar="PATTERN", help="only names that match it")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--resume", action="store_true", help="keep the verdicts that are stored")
    mode.add_argument("--check", action="store_true", help="store nothing, and fail on a change")
    parser.add_argument("-v", action="store_true", help="show the figures of every call")
    options = parser.parse_args()
    suites = _chosen(parser, options.suites)
    if options.check and "refusals" in suites:
        parser.error("--check cannot run the suite 'refusals'. Name the suites to check.")
    if problem := hollow.missing():
        sys.exit(problem)
    hollow.start(devices=2)  # As many as the simulator has, and before anything imports torch.
    from conformance.comparison.run_suite import run_suite

    results = [run_suite(s, options.k, options.resume, options.v, options.check) for s in suites]
    if all(result is None for result in results):
        sys.exit("Nothing was run: no name matches.")
    return int(False in results)


sys.exit(main())

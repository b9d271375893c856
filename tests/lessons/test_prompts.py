"""Whatever an exercise's tests require, and each edge case that they try, is in its prompt."""

import re

import pytest

from lessons.cells import NAMES, exercises

# A sign in the tests, and the words that the prompt then needs.
STATED = {
    r"\.waits\(": "wait",
    r"\.launches\(": "launch",
    r"\.peak_memory\(|memory_allocated": "memory|pile up|peak",
    r"\.takes\(|total_ms <": r"\bms\b|time|millisecond",
    r"\.is_detached\(": "detached|outside the graph|no graph",
    r"\.has_gradient(s_of)?\(": "gradient|backward",
    r"\.updates_in_place\(": "in place",
    r"\.leaves_inputs_unchanged\(": "as (it|they) (was|were)|unchanged",
    r'\binf\b|vary="[^"]*\binfinities\b': "infinit",
    r"\bnan\b": r"\bnan\b",
    r'vary="[^"]*\blarge\b|"[^"\n]*\blarge\b[^"\n]*": ': "large",
    r'vary="[^"]*\bties\b|"[^"\n]*\btie\b[^"\n]*": ': r"\btie",
    r'vary="[^"]*\bmode\b': r"\bmode\b",
    r'"[^"\n]*\bempty\b[^"\n]*": ': r"(?<!non-)empty|no elements",
}


def unstated(prompt, tests):
    asked = re.sub(r"<details>.*?</details>", "", prompt, flags=re.DOTALL)
    asked = asked.rpartition("### Exercise")[2]
    return {
        found[0]: f"the prompt needs {words}"
        for sign, words in STATED.items()
        if (found := re.search(sign, tests)) and not re.search(words, asked, re.IGNORECASE)
    }


@pytest.mark.parametrize(
    ("lesson", "name"), [(lesson, name) for lesson in NAMES for name in exercises(lesson)]
)
def test_the_prompt_states_what_is_tested(lesson, name):
    exercise = exercises(lesson)[name]
    assert unstated(exercise.prompt, "\n".join(cell.source for cell in exercise.tests)) == {}


def test_a_hint_does_not_count_as_stating_it():
    prompt = "### Exercise 1\nTake a non-empty list. <details>Never wait.</details>"
    tests = 'checks.cases({"an empty list": []})\ncall.waits(at_most=0)'
    assert len(unstated(prompt, tests)) == 2
    assert unstated("### Exercise 1\nIt may be empty. Never wait.", tests) == {}

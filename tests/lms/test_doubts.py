"""Tests that ambiguous times, group submissions and drafts are reported instead of guessed at."""

from datetime import UTC, datetime

import pytest

from lms.test_collect import ASH, ASH_IN_MOODLE, BIRCH_IN_MOODLE, DUE, NOTEBOOK, late, timestamp
from lms.tiny import CANVAS, MOODLE, MOODLE_GERMAN, rows_of

ASH_ID, BIRCH_ID = "ash1@example.edu", "birch2@example.edu"
ASH_TIME, BIRCH_TIME = "Montag, 5. Oktober 2026, 14:03", "Freitag, 9. Oktober 2026, 00:30"
BOTH = {ASH_IN_MOODLE: "a", BIRCH_IN_MOODLE: "b"}


def with_column(worksheet, *cells):
    """Moodle puts a group, and an override's dates, between the status and the grade."""
    rows = zip(rows_of(worksheet), cells, strict=True)
    return "\n".join("\t".join([*row[:4], cell, *row[4:]]) for row, cell in rows)


@pytest.mark.parametrize(
    ("morning", "night"),
    [
        ("Δευτέρα, 5 Οκτωβρίου 2026, 11:30 πμ", "Δευτέρα, 5 Οκτωβρίου 2026, 11:30 μμ"),
        ("2026년 10월 5일 월요일 오전 11:30", "2026년 10월 5일 월요일 오후 11:30"),
        ("maanantai, 5. lokakuuta 2026, 11.30", "maanantai, 5. lokakuuta 2026, 23.30"),
    ],
)
def test_the_half_of_the_day_decides_lateness(course, morning, night):
    course.roster(MOODLE_GERMAN.replace(ASH_TIME, morning).replace(BIRCH_TIME, night))
    course.set_due_date(datetime(2026, 10, 5, 17).astimezone(UTC).replace(tzinfo=None))
    assert f"whether these were late: {ASH_ID}, {BIRCH_ID}." in course.collect(BOTH)
    assert late(course) == [BIRCH_ID]


def test_an_unreadable_time_is_named_and_ends_an_earlier_penalty(course):
    course.set_due_date(DUE)
    course.roster(MOODLE_GERMAN)
    assert "time zone" not in course.collect({ASH_IN_MOODLE: "a"})
    course.collect(BOTH)
    course.roster(MOODLE_GERMAN.replace(BIRCH_TIME, "09/10/2026 11:30"))
    output = course.collect(BOTH)
    assert "cannot read the time '09/10/2026 11:30'" in output
    assert f"not penalised: {BIRCH_ID}." in output
    assert timestamp(course, BIRCH_ID) is None


LATER = "Montag, 12. Oktober 2026, 12:00"


@pytest.mark.parametrize(
    "worksheet",
    [
        f"abgegeben - Verlängert bis: {LATER}".join(MOODLE_GERMAN.rsplit("abgegeben", 1)),
        with_column(MOODLE_GERMAN, "Fällig", "Mittwoch, 7. Oktober 2026, 12:00", LATER),
    ],
    ids=["extension", "override"],
)
def test_dates_of_a_students_own_in_another_language_are_not_penalised(course, worksheet):
    course.set_due_date(DUE)
    course.roster(worksheet)
    assert "an extension or an override" in course.collect(BOTH)
    assert late(course) == []


@pytest.mark.parametrize(
    ("worksheet", "submitted", "draft"),
    [
        (MOODLE, "Submitted for grading", "Draft (not submitted)"),
        (MOODLE, "Submitted for grading", "Reopened"),
        (MOODLE_GERMAN, "Zur Bewertung abgegeben", "Entwurf (nicht abgegeben)"),
        (MOODLE_GERMAN.replace("Status", "状態"), "Zur Bewertung abgegeben", "下書き (未提出)"),
    ],
    ids=["English", "reopened", "German", "Japanese"],
)
def test_a_draft_is_named(course, worksheet, submitted, draft):
    course.roster(worksheet.replace(submitted, f"{draft} -  - ", 1))
    output = course.collect(BOTH)
    assert f"Moodle says {draft!r}" in output
    assert f"will be graded: {ASH_ID}." in output


@pytest.mark.parametrize(
    "worksheet",
    [
        with_column(MOODLE, "Group", "Tigers", "Lions", "Tigers"),
        with_column(MOODLE_GERMAN, "Gruppe", "Tigers", "Lions"),
        with_column(MOODLE, "Group", "Tigers", "Lions", "").replace("Émile Ash", ""),
    ],
    ids=["English", "German", "nameless"],
)
def test_a_moodle_groups_number_is_not_a_participants(course, worksheet):
    course.roster(worksheet)
    files = {f"{name}_assignsubmission_file/a.ipynb": "" for name in ("Lions_71", "Default group")}
    output = course.collect(files, fails=True)
    assert f"the group Lions ({BIRCH_ID})" in output
    assert "default group" in output
    assert course.submitted() == {}


@pytest.mark.parametrize("group", ["Lions", "Team Li", "Splines"])
def test_a_group_that_no_worksheet_names_is_not_taken_for_a_like_name(course, group):
    course.roster(MOODLE.replace("Émile Ash", "Wei Li"))
    output = course.collect({f"{group}_71_assignsubmission_file/a.ipynb": ""}, fails=True)
    assert f"as {group}, which may be a group" in output


def test_a_canvas_group_is_named(course):
    course.roster(CANVAS)
    output = course.collect({ASH: "a", f"lions_102_9002_{NOTEBOOK}": "b"})
    assert "named 'lions', not Bé Birch" in output
    assert "show as missing: birch2." in output

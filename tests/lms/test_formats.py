"""Rosters as people save them give the same students, or a message that names the cause."""

import csv
import io
from datetime import datetime

import openpyxl
import pytest

from hostwait.errors import UserError
from hostwait.lms.roster import formats
from lms.tiny import CANVAS, MOODLE, MOODLE_GERMAN, rows_of, zipped

LIST = """\
id,first_name,last_name,email
00123,Émile,Ash,ash1@example.edu
00456,Bé,"Birch, Jr.",birch2@example.edu
"""
SAMPLES = {"list": LIST, "canvas": CANVAS, "moodle": MOODLE, "german": MOODLE_GERMAN}


@pytest.fixture
def read(tmp_path):
    def read(content, encoding=None):
        path = tmp_path / "roster"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return formats.read(path, encoding)

    return read


@pytest.fixture
def people(read):
    return lambda content: [(p.ids, p.name, p.email, p.lms_id) for p in read(content)[1]]


def resaved(text, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows_of(text))
    return out.getvalue()


def workbook(*sheets, number_format="General"):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
        for cell in sheet["A"]:
            cell.number_format = number_format
    book.save(data := io.BytesIO())
    return data.getvalue()


def with_header(text, change):
    header, rest = text.split("\n", 1)
    return f"{change(header)}\n{rest}"


SAVED = {
    "semicolons": lambda text: resaved(text, delimiter=";"),
    "tabs": lambda text: resaved(text, delimiter="\t"),
    "bars": lambda text: resaved(text, delimiter="|"),
    "all quoted": lambda text: resaved(text, quoting=csv.QUOTE_ALL),
    "padded": lambda text: resaved(text, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "sep line": lambda text: "sep=;\n" + resaved(text, delimiter=";"),
    "CR": lambda text: text.replace("\n", "\r"),
    "doubled CR": lambda text: text.replace("\n", "\r\r\n"),
    "upper header": lambda text: with_header(text, str.upper),
    "lower header": lambda text: with_header(text, str.lower),
    "title": lambda text: "Students, autumn term\nCourse ID:,GPU101\n\n" + text,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n,,,\n\n"),
    "empty columns": lambda text: "".join(f",{line},,\n" for line in text.splitlines()),
    "header twice": lambda text: text + text.splitlines()[0],
    "xlsx": lambda text: workbook([["Read me"]], [["A title"], [], *rows_of(text)]),
    **{
        encoding: lambda text, encoding=encoding: text.encode(encoding)
        for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")
    },
}


def test_the_clean_files(people):
    assert people(LIST) == [
        (["00123"], "Émile Ash", "ash1@example.edu", ""),
        (["00456"], "Bé Birch, Jr.", "birch2@example.edu", ""),
    ]
    assert people(CANVAS) == [
        (["ash1", "00011"], "Émile Ash", "", "101"),
        (["birch2", "00012"], "Bé Birch", "", "102"),
        (["cedar3", "00013"], "Cy Cedar", "", "103"),
    ]
    assert people(MOODLE)[1] == ([], "Bé Birch", "birch2@example.edu", "72")
    assert people(MOODLE_GERMAN) == people(MOODLE)[:2]


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("sample", SAMPLES)
def test_a_resaved_file_gives_the_same_students(people, sample, how):
    assert people(SAVED[how](SAMPLES[sample])) == people(SAMPLES[sample])


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["Señor Ñandú", "Søren Æble", "Noël d\u2019Été"]),
        ("cp1250", ["Łąka Żółta", "Śliwa Węgierka"]),
        ("cp1250", ["Jiří Dvořák", "Šárka Černá"]),
        ("cp1254", ["Gül Şahin", "Çağla Doğan"]),
        ("mac_roman", ["Émile Ash", "Bé Birch"]),
        ("cp850", ["Grüne Föhre", "Hêtre Léger"]),
        ("cp1251", ["Белая Берёза", "Старый Дуб"]),
        ("cp932", ["さくら 太郎", "もみじ 花子"]),
        ("gb18030", ["学生甲", "学生乙", "测试同学"]),
    ],
)
def test_an_uncertain_encoding_is_asked_for_and_never_guessed(read, encoding, names):
    text = "id,name\n" + "".join(f"s{count},{name}\n" for count, name in enumerate(names))
    with pytest.raises(UserError, match=f"--encoding {encoding} .*{names[-1].split()[0]}"):
        read(text.encode(encoding))
    assert [person.name for person in read(text.encode(encoding), encoding)[1]] == names
    with pytest.raises(UserError, match="Check --encoding"):
        read(text.encode(encoding), "utf-8")


@pytest.mark.parametrize("surname", ["Sum", "Mean", "Count", "Total"])
def test_a_student_is_not_taken_for_a_row_of_totals(people, surname):
    text = f"last,first,id,email\nAsh,Al,s0,\n{surname},Amy,s1,a@example.edu\n{surname},2,,"
    assert [(ids, name) for ids, name, *_ in people(text)][1:] == [(["s1"], f"Amy {surname}")]


@pytest.mark.parametrize(
    "text",
    [
        "Student ID,Given Name,Surname,E-mail Address\n007,Bé,Birch,b@example.edu",
        'Email (university),Student #,Name\nb@example.edu,007,"Birch, Bé"',
        "Matrikelnummer;Name;Vorname;E-Mail\n007;Birch;Bé;b@example.edu",
        'student,username,ID number,mail\nBé Birch,"=""007""",,b@example.edu',
        "id,name,email\n 007\u00a0,Be\u0301  Birch,b@example.edu\nTotal,1,\nPrinted on 5 May",
    ],
)
def test_other_headings_and_habits(people, text):
    assert people(text) == [(["007"], "Bé Birch", "b@example.edu", "")]


def test_a_number_in_a_workbook_keeps_the_zeros_that_it_shows(people):
    rows = [["id"], [123], [45678.0]]
    assert [ids for ids, *_ in people(workbook(rows))] == [["123"], ["45678"]]
    assert people(workbook(rows, number_format="00000"))[0][0] == ["00123"]


def test_canvas_with_names_in_two_columns(people):
    text = "LastName,FirstName,ID,SIS Login ID,Section\nAsh,Émile,101.0,ash1@example.edu,Lab"
    assert people(text) == [(["ash1@example.edu"], "Émile Ash", "ash1@example.edu", "101")]


def test_a_list_with_numbered_ids_is_not_taken_for_a_worksheet(read):
    text = "id,name,email,notes,year,enrolled,room\ns1,Cy Cedar,c@example.edu,,2026,Yes,B2"
    assert read(text)[0].kind == "list"


@pytest.mark.parametrize(
    ("written", "time"),
    [
        ("Monday, 5 October 2026, 12:03 AM", datetime(2026, 10, 5, 0, 3)),
        ("Monday, October 5, 2026, 12:03\u202fPM", datetime(2026, 10, 5, 12, 3)),
        ("mardi 3 février 2026, 23:59", datetime(2026, 2, 3, 23, 59)),
        ("martes, 3 de marzo de 2026, 09:05", datetime(2026, 3, 3, 9, 5)),
        ("2026年 10月 5日(月曜日) 14:03", datetime(2026, 10, 5, 14, 3)),
        ("Δευτέρα, 5 Οκτωβρίου 2026, 11:30 μμ", datetime(2026, 10, 5, 23, 30)),
        ("Δευτέρα, 5 Οκτωβρίου 2026, 12:30 π.μ.", datetime(2026, 10, 5, 0, 30)),
        ("2026년 10월 5일 월요일 오후 11:30", datetime(2026, 10, 5, 23, 30)),
        ("2026年10月5日 星期一 下午11:30", datetime(2026, 10, 5, 23, 30)),
        ("2026年 10月 5日(月曜日) 午後 0:30", datetime(2026, 10, 5, 12, 30)),
        ("lunes, 5 de octubre de 2026, 11:30 p. m.", datetime(2026, 10, 5, 23, 30)),
        ("5 Ekim 2026, Pazartesi, 11:30 ÖS", datetime(2026, 10, 5, 23, 30)),
        ("Montag, 5. Oktober 2026, 11:30 PM", datetime(2026, 10, 5, 23, 30)),
        ("понедельник, 5 октября 2026, 23:30", datetime(2026, 10, 5, 23, 30)),
        ("maanantai, 5. lokakuuta 2026, 23.30", datetime(2026, 10, 5, 23, 30)),
        ("lundi 5 octobre 2026, 23 h 30", datetime(2026, 10, 5, 23, 30)),
        ("2026-10-05 23:30:00", datetime(2026, 10, 5, 23, 30)),
        ("5 listopada 2026, 23:30", None),  # October in Croatian, November in Polish.
        ("5 October 2026, 11:30 jioni", None),
        ("5 October 2026, 11:30 PM EST", None),
        ("5 October 2569, 11:30", None),
        ("05/10/2026 14:03", None),
    ],
)
def test_a_worksheets_time_in_any_language(read, written, time):
    sheet, _ = read(MOODLE.replace("Monday, 5 October 2026, 2:03 PM", written))
    assert sheet.handed_in(sheet.rows[0]) == time


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id\na\n\nb\nA", "Row 5: id 'A' is a duplicate of row 2"),
        ("id\n../x", r"Row 2: id '../x' is unsafe: it holds '/'"),
        ("id\n..", "Row 2: id '..' is unsafe"),
        ("id\na*", "Row 2: .* unsafe"),
        ("id\n-rf", "Row 2: .* unsafe"),
        ("id\nNUL", "Row 2: .* Windows"),
        ("id\n" + "x" * 200, "Row 2: .* too long"),
        ("id\n1.23457E+11", "Row 2: .* spreadsheet"),
        ("id,name\n,Cy Cedar\nb,", "Row 2 has nothing under 'id'"),
        ("id,student id\n1,2", "Row 1 is ambiguous: the columns 'id' and 'student id'"),
        ("id,name\n1,Cedar, Cy", "Row 2 has 3 cells, and the header has 2"),
        ('id,notes\n1,"new\n2,\n3,', "Row 2 opens a quotation mark"),
        ("name,year\nCy Cedar,2", "No row is a header with a column of ids"),
        ("student\nCy Cedar", "Row 1 names no column that holds ids"),
        ("id,name\n", "no students"),
        ("\n \n", "empty"),
        (CANVAS.replace("102", "101"), "Row 5: LMS id '101' is a duplicate of row 4"),
        (CANVAS.replace("102", ""), "Row 5 has '' under ID"),
        (MOODLE.replace("Participant 72", "x"), "Row 3 has 'x' where Moodle"),
        (workbook([["id"], ["a"]], [["id"], ["b"]]), "ambiguous: the sheets"),
        (workbook([["id"], ["a"]])[:-200], "damaged"),
        (zipped({"work.ipynb": "{}"}), "hostwait collect"),
        (b"\xd0\xcf\x11\xe0", "old Excel file"),
        (b"%PDF-1.7", "not a table"),
        ("id\n" + "a\n" * 50_001, "over 50,000 rows"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)

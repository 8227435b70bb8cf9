import csv
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedtaste.data.table import read_table, write_table
from fedtaste.errors import FedTasteError

NAMES = ("id", "caption", "title")
CLEAN = 'id,caption\n1,"café, crème"\n2,a dog\n'
SAVED_AS = {
    "clean": CLEAN,
    "mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "macOS accents": unicodedata.normalize("NFD", CLEAN),
    "semicolons": "id;caption\n1;café, crème\n2;a dog",
    "tabs": "id\tcaption\n1\tcafé, crème\n2\ta dog",
    "pipes": "id| caption\n1| café, crème\n2| a dog",
    "sep line": "sep=;\nid;caption\n1;café, crème\n2;a dog",
    "header case": CLEAN.replace("id,caption", " ID , Caption "),
    "title": "Our photos; spring, 2020\n\n" + CLEAN,
    "padded title": "Caption,\n,\n" + CLEAN,
    "details": "Title,Photos\nExported,today\n\n" + CLEAN,
    "empty rows": 'id,caption\n\n1,"café, crème"\n,\n  \n2,a dog\n,\n,\n',
    "empty columns": ',id,caption,\n,1,"café, crème",\n,2,a dog,\n',
    "spaces": 'id, caption\n 1 , "café, crème" \n2, a dog\n',
    "typed comma": "id,caption\n1,café, crème\n2,a dog\n",
    "two files joined": 'id,caption\n1,"café, crème"\nid,caption\n2,a dog\n',
    "fence": f"```csv\n{CLEAN}```\n",
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(put, form):
    table = read_table(put("t.csv", SAVED_AS[form]), NAMES, free_text=["caption"])
    assert table.columns == [["1", "2"], ["café, crème", "a dog"]]
    assert (table.find("id"), table.find("text", "caption"), table.find("label")) == (0, 1, None)


def test_rows_are_numbered_as_in_a_spreadsheet(put):
    table = read_table(put("t.csv", 'Photos\n\nid,caption\n1,"two\nlines"\n\n2\n'), NAMES)
    assert (table.rows, table.column("caption")) == ([4, 6], ["two\nlines", ""])


def test_a_single_column_keeps_its_separators(put):
    table = read_table(put("t.csv", "Caption\n\ncaption\na, b; c\nd, e\n"), NAMES, ["caption"])
    assert table.columns == [["a, b; c", "d, e"]]


def test_export_details_with_a_known_word_are_no_header(put):
    table = read_table(put("t.csv", "Title,Photos\nBy,us\n\ncaption,kind\na,b\n"), NAMES)
    assert table.header == ["caption", "kind"]


def test_a_cell_that_is_a_column_name_is_no_header(put):
    table = read_table(put("t.csv", "caption,kind\n\na dog,title\nb,c\n"), NAMES)
    assert table.header == ["caption", "kind"]


@pytest.mark.parametrize("separator", ["\t", "| "])
def test_quotes_in_a_file_without_quoting_swallow_no_rows(put, separator):
    captions = ['"Stop" on a sign', '"Unclosed', "plain", 'a screen of 32"', '" spaced " out']
    text = "".join(f"{i}{separator}{c}\n" for i, c in [("id", "caption"), *enumerate(captions)])
    assert read_table(put("t.tsv", text), NAMES).column("caption") == captions


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (CLEAN.encode("cp1252"), "line 2: .* not UTF-8"),
        (CLEAN.encode("utf-16"), "line 1: .* not UTF-8"),
        ("caption,id\na,1\na, b,2\n", "row 3 has more cells than the header's 2"),
        ("id\tcaption\n1\ta\n2\tb\tdog\n", "row 3 has more cells"),
        ("id,caption\n1,a cat,pet\n2,a cow, at night,farm\n", "row 2 has more cells"),
        ('id,caption\n1,a\n2,"open\n3,b\n', "line 3: a quote .* is not closed"),
        ("id,caption\n1," + "x" * 1_000_001, "line 2: a cell has more than"),
        ("id,ID\n1,2\n", "several columns named id"),
        ("a;b\n1;2\n", "no column named id. Its columns are a, b"),
    ],
    ids=range(10),
)
def test_what_cannot_be_read_gets_its_cause(put, contents, message):
    with pytest.raises(FedTasteError, match=message):
        read_table(put("t.csv", contents), NAMES, ["caption"]).column("id")


def test_no_text_is_written_as_a_formula(tmp_path):
    cells = ["=1+1", " +x", "-2+3", "@SUM(A1)", "\t=cmd", "-3", -0.5, "plain"]
    write_table(tmp_path / "t.csv", ["=id"], [[cell] for cell in cells])
    with (tmp_path / "t.csv").open() as file:
        written = [row[0] for row in csv.reader(file)]
    assert written == ["'=id", "'=1+1", "'+x", "'-2+3", "'@SUM(A1)", "'=cmd", "-3", "-0.5", "plain"]


@given(st.lists(st.text("'\"=+-@,;|\t\n aé1`", max_size=8).map(str.strip), max_size=6))
def test_written_tables_read_back_unchanged(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    write_table(path, ["id", "caption"], enumerate(texts))
    assert read_table(path, NAMES).columns == [[str(i) for i in range(len(texts))], texts]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ('image,caption\na.jpg,"A dog\nb.jpg,A cat\nc.jpg,A pipe of 12"\n', "line 2: a quote"),
        ("a.jpg,dog\nb.jpg,caption\nc.jpg,cat\n", "no header: row 2"),
        ("one,dog\ntwo,cat\nthree,cow\nfour,caption\nfive,hen\n", "no header: row 4"),
    ],
)
def test_rows_are_never_swallowed_by_stray_quotes_or_a_false_header(tmp_path, contents, message):
    (tmp_path / "table.csv").write_text(contents)
    with pytest.raises(FedTasteError, match=message):
        read_table(tmp_path / "table.csv", ["image", "caption"])

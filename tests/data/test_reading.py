import os
import unicodedata

import pytest

from fedtaste.data import inspection
from fedtaste.data.notices import Kind
from fedtaste.data.reading import read_dataset
from fedtaste.data.text_files import clean_label
from fedtaste.errors import FedTasteError


def test_every_row_that_is_not_used_as_it_stands_has_a_notice(put, read):
    put("a.jpg"), put("b.jpg"), put("cut.jpg", put("c.jpg").read_bytes()[:1200])
    rows = [
        "a.jpg,a cat, Cat ,Train",
        "gone.jpg,missing,cat,train",
        "cut.jpg,broken,cat,train",
        "a.jpg,,cat,train",
        "b.jpg,#N/A,dog,train",
        ",only text,dog,val",
        f"c.jpg,{'word ' * 76},,test",
        "./a.jpg,again,dog,test",
        "c.jpg,odd split,,holdout",
    ]
    dataset = read_dataset(put("t.csv", "\n".join(["image,caption,label,split", *rows])))
    assert sorted((notice.row, notice.kind.name) for notice in dataset.notices) == [
        (3, "MISSING_IMAGE"),
        (4, "BROKEN_IMAGE"),
        (5, "EMPTY_CAPTION"),
        (6, "NO_CAPTION"),
        (7, "NO_IMAGE"),
        (8, "CUT_TEXT"),
        (8, "NO_LABEL"),
        (9, "CONFLICT"),
        (9, "CONFLICT"),
        (10, "BAD_RECORD"),
    ]
    assert dataset.counts() == {"images": 3, "texts": 4, "labels": 2, "skipped": 4, "pairs": 2}
    assert read()[:3] == [
        ("a.jpg", ("a cat", "again"), "cat", "test"),
        ("b.jpg", (), "dog", "train"),
        (None, ("only text",), "dog", "validation"),
    ]
    assert f"  {dataset.path}, row 3: gone.jpg" in dataset.summary_lines()


def test_a_mostly_unusable_file_is_refused_with_examples(put):
    put("a.jpg")
    with pytest.raises(FedTasteError, match=r"(?s)2 of 3 records.*row 3: b\.jpg"):
        read_dataset(put("t.csv", "image,caption\na.jpg,x\nb.jpg,y\nc.jpg,z\n"))


def test_a_broken_json_line_costs_only_itself(put):
    dataset = read_dataset(put("t.jsonl", '{"text": "a"\n{"text": "b\\ud83d"}\n\n{"text": "c"}\n'))
    assert [sample.texts for sample in dataset.samples] == [("b",), ("c",)]
    assert [(notice.kind, notice.row) for notice in dataset.notices] == [(Kind.BAD_RECORD, 1)]


def test_options_name_unusual_columns_or_switch_one_off(put, read):
    put("a.jpg")
    put("t.csv", "Scan,Befund,title,Art,Teil,label\na,ein Bild,no,X,dev,no\n")
    named = {"image": "scan", "text": "BEFUND", "label": "Art", "split": "Teil"}
    assert read(**named) == [("a.jpg", ("ein Bild",), "x", "validation")]
    assert read(label="") == [(None, ("no",), None, None)]
    with pytest.raises(FedTasteError, match=r"no column 'typo' \(--text-column\).*'Befund'"):
        read(text="typo")


@pytest.mark.parametrize(
    ("spellings", "label"),
    [
        (["Tennis  Court", " tennis\u00a0court\t", "\uff34ENNIS court"], "tennis court"),
        (["CAFÉ", "cafe\u0301"], "café"),
        (["3", "3.0", "3.00E+00", "\uff13"], "3"),
        (["1e5"], "1e5"),
        (["None"], "none"),
        (["", " ", "NaN", "#N/A"], None),
    ],
)
def test_labels_match_across_sites(spellings, label):
    assert {clean_label(spelling) for spelling in [*spellings, label or ""]} == {label}


@pytest.mark.parametrize(
    "name",
    [
        "photos\\cats\\Café.jpg",
        ".\\PHOTOS\\cats\\café.JPG",
        "cats/Café.jpg",
        "Café.jpg",
        "C:\\Users\\me\\site\\photos\\cats\\Café.jpg",
        "/home/me/site/photos/cats/Café.jpg",
    ],
)
def test_images_are_found_under_other_systems_paths(put, read, name):
    stored = unicodedata.normalize("NFD", "photos/cats/Café.jpg")
    put(stored), put("t.csv", f"image,caption\n{name},x\n")
    assert read("t.csv")[0][0] == stored


@pytest.mark.parametrize("prefix", ["", "images/"])
def test_a_missing_image_is_not_replaced_by_a_namesake(put, read, prefix):
    for name in ("images/1", "images/2", "masks/1", "masks/2", "masks/3"):
        put(f"{name}.png")
    put("t.csv", "image\n" + "".join(f"{prefix}{n}.png\n" for n in (1, 2, 3)))
    assert [sample[0] for sample in read("t.csv")] == ["images/1.png", "images/2.png"]


def test_two_names_are_not_taken_for_one_file(put, read):
    put("1.jpg"), put("2.jpg"), put("3.jpg")
    put("t.csv", "image,caption\ncat/1.jpg,cat\ndog/1.jpg,dog\ndog/2.jpg,two\ndog/3.jpg,three\n")
    assert [sample[:2] for sample in read("t.csv")] == [("2.jpg", ("two",)), ("3.jpg", ("three",))]


def test_bare_names_are_found_in_several_folders_unless_ambiguous(put, read):
    put("cats/1.png"), put("dogs/2.png"), put("t.csv", "image\n1.png\n2.png\n")
    assert [sample[0] for sample in read("t.csv")] == ["cats/1.png", "dogs/2.png"]
    put("cats/2.png"), put("dogs/1.png")
    with pytest.raises(FedTasteError, match=r"1\.png could be .*cats.* or .*dogs"):
        read("t.csv")


def test_pipes_and_circular_links_do_not_hang(put, tmp_path):
    put("a/1.png"), put("a/2.png")
    os.mkfifo(tmp_path / "a/3.png")
    os.mkfifo(tmp_path / "a/1.txt")
    (tmp_path / "a/again").symlink_to(tmp_path)
    put("a/3b.png")
    assert read_dataset(tmp_path).counts()["images"] == 3


def test_an_image_is_decoded_once_until_it_changes(put, tmp_path, monkeypatch):
    paths = [put(f"{n}.jpg") for n in range(3)]
    decoded, decode = [], inspection.try_decoding
    monkeypatch.setattr(inspection, "try_decoding", lambda i: (decoded.append(i), decode(i)))
    read_dataset(tmp_path), read_dataset(tmp_path)
    assert sorted(decoded) == list(map(str, paths))
    paths[1].write_bytes(paths[1].read_bytes()[:1200])
    assert [notice.file for notice in read_dataset(tmp_path).notices] == [str(paths[1])]
    assert decoded[3:] == [str(paths[1])]


def test_a_read_in_a_hurry_finds_cut_files_and_vouches_for_no_others(put, tmp_path):
    whole = put("1.png").read_bytes()
    put("2.png"), put("3.png"), put("cut.png", whole[:500])
    put("holed.png", whole[:100] + bytes(4000) + whole[4100:])
    hurried = read_dataset(tmp_path, decode_seconds=-1)
    assert (hurried.counts()["skipped"], hurried.undecoded) == (1, 4)
    assert read_dataset(tmp_path).counts()["skipped"] == 2


def test_an_unwritable_cache_does_no_harm(put, tmp_path):
    put("site/1.png")
    assert len(read_dataset(tmp_path / "site", cache_dir=put("file", "x")).samples) == 1


def test_notices_cannot_steer_a_terminal(put):
    put("a.jpg")
    dataset = read_dataset(put("t.csv", "image\na.jpg\n\x1b[2J\x00.jpg\n"))
    assert dataset.summary_lines()[-1].endswith(r"row 3: \x1b[2J\x00.jpg")

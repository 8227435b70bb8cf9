import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedtaste.data.images import open_image
from fedtaste.data.reading import read_dataset
from fedtaste.errors import FedTasteError

PAIRS = [
    ("images/a.jpg", ("a cat", "café, at night"), None, None),
    ("images/b.png", ("a dog",), None, None),
]
ROWS = [(image, text) for image, texts, *_ in PAIRS for text in texts]
OBJECTS = [{"file_name": image, "text": text} for image, text in ROWS]
BARE = [(image.removeprefix("images/"), text) for image, text in ROWS]


def lines(header, pattern, rows=ROWS):
    return "\n".join([header, *(pattern.format(*row) for row in rows)])


MANIFESTS = {
    "pairs.csv": lines("Image,Caption", '{},"{}"'),
    "open_clip.csv": lines("filepath\ttitle", "{}\t{}"),
    "results.csv": lines("image_name| comment_number| comment", "{}| 0| {}", BARE),
    "captions.txt": lines("image,caption", '{},"{}"', BARE),
    "wide.tsv": "photo\tcaption_1\tCaption 2\n"
    "images/a.jpg\ta cat\tcafé, at night\nimages/b.png\ta dog",
    "by_value.CSV": lines("id;Datei;description", "7;{};{}"),
    "data_frame.csv": "image,captions\n"
    "images/a.jpg,\"['a cat', 'caf\\xe9, at night']\"\n"
    'images/b.png,"[""a dog""]"',
    "results.token": lines("", "{}#0\t{}", BARE),
    "quoted.token.txt": lines("```", '"{}#0"\t"{}"\t', BARE) + "\n```",
    "headless.txt": lines("", "{}\t{}"),
    "metadata.jsonl": "\n".join(map(json.dumps, OBJECTS)),
    "spread.jsonl": "\n".join(json.dumps(each, indent=2) for each in OBJECTS),
    "lines.json": "\n".join(map(json.dumps, OBJECTS)),
    "list.json": json.dumps([{"image": image, "captions": texts} for image, texts, *_ in PAIRS]),
    "mapping.json": json.dumps({image: texts for image, texts, *_ in PAIRS}),
    "karpathy.json": json.dumps(
        {
            "images": [
                {
                    "filepath": "images",
                    "filename": image[7:],
                    "sentences": [{"tokens": ["typo"], "raw": text} for text in texts],
                }
                for image, texts, *_ in PAIRS
            ]
        }
    ),
    "annotations/captions_val2017.json": json.dumps(
        {
            "images": [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "b.png"}],
            "annotations": [
                {"image_id": 1, "caption": " a  cat\n"},
                {"image_id": 2, "caption": "a dog"},
                {"image_id": "1", "caption": "cafe\u0301,\nat night"},
            ],
        }
    ),
}


@pytest.mark.parametrize("name", MANIFESTS)
def test_each_manifest_gives_the_same_samples_by_file_and_by_folder(put, read, name):
    put("images/a.jpg"), put("images/b.png"), put("README.txt", "About"), put(name, MANIFESTS[name])
    assert read(name) == read() == PAIRS


def test_flickr_lists_give_the_splits(put, read):
    put("Flicker8k_Dataset/1.jpg"), put("Flicker8k_Dataset/2.jpg"), put("Flicker8k_Dataset/3.jpg")
    put("Flickr8k_text/Flickr8k.token.txt", "1.jpg#0\tone\n2.jpg#0\ttwo\n3.jpg#0\tthree\n")
    put("Flickr8k_text/Flickr8k.lemma.token.txt", "1.jpg#0\tlemma\n")
    put("Flickr8k_text/ExpertAnnotations.txt", "1.jpg\t2.jpg#2\t1\t1\t1\n")
    put("Flickr8k_text/Flickr_8k.devImages.txt", "2.JPG\r\n")
    put("Flickr8k_text/test.txt", "3\n")
    assert [(texts, split) for _, texts, _, split in read()] == [
        (("one",), None),
        (("two",), "validation"),
        (("three",), "test"),
    ]


def test_split_lists_may_have_folders_and_class_numbers(put, read):
    put("a/1.jpg"), put("b/1.jpg"), put("b/2.jpg")
    put("all.token", "a/1.jpg#0\tone\nb/1.jpg#0\ttwo\nb/2.jpg#0\tthree\n")
    put("train.txt", "a/1.jpg 0\n"), put("test.txt", "b\\1.jpg 0\n2.jpg 1\n")
    assert [split for *_, split in read("all.token")] == ["train", "test", "test"]


def test_another_splits_token_file_is_no_list(put, read):
    for split in "train", "test":
        put(f"{split}/1.jpg"), put(f"{split}_captions.txt", f"{split}/1.jpg#0\tnumber 1\n")
    assert [split for *_, split in read()] == ["test", "train"]


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("a.token", "{}.jpg#0\ta cat\tpet"),
        ("a.token", '{}.jpg#0\t"a cat"\t"pet"'),
        ("a.txt", "{}.jpg\t0\ta cat"),
        ("a.txt", "text {}\tpet"),
    ],
)
def test_a_further_column_never_joins_a_text(put, read, name, line):
    put(name, f"{line.format(1)}\n{line.format(2)}")
    if "jpg" in line:
        put("1.jpg"), put("2.jpg")
    for path in name, ".":
        with pytest.raises(FedTasteError, match="tab-separated column"):
            read(path)


def test_a_split_cell_without_a_value_leaves_the_files_split(put, read):
    put("train.csv", "text,split\na,n/a\n"), put("test.csv", "text,split\nb,NaN\n")
    assert {texts: split for _, texts, _, split in read()} == {("a",): "train", ("b",): "test"}


@pytest.mark.parametrize(
    "expected",
    [
        {"bus": ("bus", None), "train": ("train", None)},
        {"invalid": ("invalid", None), "valid": ("valid", None)},
        {"test/bus": ("bus", "test"), "test/train": ("train", "test")},
        {"other": ("other", None), "test": (None, "test"), "train": (None, "train")},
        {"cat/train": ("cat", "train"), "dog/train": ("dog", "train")},
    ],
)
def test_a_class_may_be_called_train_or_valid(put, read, expected):
    for folder in expected:
        put(f"{folder}/1.jpg")
    assert {image[:-6]: (label, split) for image, _, label, split in read()} == expected


def test_images_that_differ_only_in_their_suffix_keep_their_own_captions(put, read):
    put("a.jpg"), put("a.png"), put("a.jpg.txt", "one"), put("a.png.txt", "two")
    assert [sample[:2] for sample in read()] == [("a.jpg", ("one",)), ("a.png", ("two",))]


def test_hugging_face_split_folders(put, read):
    for split in ("train", "val"):
        put(f"{split}/1.jpg")
        put(
            f"{split}/metadata.jsonl", json.dumps({"file_name": "1.jpg", "text": split, "label": 3})
        )
    assert read() == [
        ("train/1.jpg", ("train",), "3", "train"),
        ("val/1.jpg", ("val",), "3", "validation"),
    ]


def test_parquet_shards_with_embedded_images_and_class_names(put, read, tmp_path):
    a, b = (put(f"source/{name}.png").read_bytes() for name in "ab")
    info = {"info": {"features": {"label": {"names": ["Cat", "Dog"], "_type": "ClassLabel"}}}}
    (tmp_path / "data").mkdir()
    for split, image, label in (("train", a, 1), ("test", b, -1)):
        columns = {
            "pic": [{"bytes": image, "path": "x"}],
            "caption": [["x", "y"]],
            "label": [label],
        }
        table = pa.table(columns, metadata={"huggingface": json.dumps(info)})
        pq.write_table(table, tmp_path / f"data/{split}-00000-of-00001.parquet")
    assert read() == [(b, ("x", "y"), None, "test"), (a, ("x", "y"), "dog", "train")]


def test_parquet_with_paths(put, read, tmp_path):
    put("images/a.jpg"), put("images/b.png")
    pq.write_table(pa.Table.from_pylist(OBJECTS), tmp_path / "pairs.parquet")
    assert read("pairs.parquet") == PAIRS


def test_a_folder_with_classes_splits_and_captions(put, read):
    (
        put("export/train/Cats /1.JPG"),
        put("export/train/Cats /1.txt", "\ufeffa cat\r\n\r\nasleep\r\n"),
    )
    put("export/train/dogs/more/1.png"), put("export/train/dogs/more/1.png.txt", "a dog")
    put("export/test/cats/1.jpg"), put("export/test/cats/lost.txt", "no\npicture")
    put("export/test/cats/._1.jpg", "x"), put("export/Thumbs.db", "x"), put("README.txt", "x")
    assert read() == [
        ("export/test/cats/1.jpg", (), "cats", "test"),
        ("export/train/Cats /1.JPG", ("a cat", "asleep"), "cats", "train"),
        ("export/train/dogs/more/1.png", ("a dog",), "dogs", "train"),
        (None, ("no", "picture"), "cats", "test"),
    ]


def test_captions_in_a_parallel_folder(put, read):
    put("images/1.jpg"), put("captions/1.txt", "a cat")
    assert read() == [("images/1.jpg", ("a cat",), None, None)]


@pytest.mark.parametrize(("folder", "label"), [("cats", "cats"), ("Images", None), (".", None)])
def test_a_lone_subfolder_is_a_label_unless_it_only_says_images(put, read, folder, label):
    put(f"{folder}/1.jpg")
    assert read()[0][2] == label


def test_stray_files_beside_images_are_reported_and_change_nothing(put, read, tmp_path):
    put("export/cats/1.jpg"), put("export/dogs/1.jpg")
    before = read()
    strays = {str(put("config.json", '{"size": 224}')), str(put("notes.txt", "Ask about dogs"))}
    assert read() == before and [label for _, _, label, _ in before] == ["cats", "dogs"]
    assert {notice.file for notice in read_dataset(tmp_path).notices} == strays


@pytest.mark.parametrize(
    ("name", "notes"), [("info.json", '{"description": "Pets"}'), ("about.csv", "title\nPets\n")]
)
def test_notes_with_a_text_column_do_not_replace_a_folder_of_images(put, read, name, notes):
    put("cat/a.jpg"), put("dog/b.jpg"), put(name, notes)
    assert read() == [("cat/a.jpg", (), "cat", None), ("dog/b.jpg", (), "dog", None)]


def test_an_empty_manifest_beside_images_is_still_refused(put, read):
    put("a.jpg"), put("metadata.csv", "image,caption\n")
    with pytest.raises(FedTasteError, match="holds no images or texts"):
        read()


def test_a_logo_does_not_replace_a_table_of_texts(put, read):
    put("logo.png"), put("texts.csv", "text\none\ntwo\n")
    assert [texts for _, texts, *_ in read()] == [("one",), ("two",)]


def test_an_evaluators_two_files_keep_their_splits_but_a_lone_one_has_none(put, read):
    put("a.jpg"), put("b.jpg"), put("test.csv", "image,caption\na.jpg,one\n")
    assert [split for *_, split in read()] == [None]
    put("val.csv", "image,caption\nb.jpg,two\n")
    assert [(image, split) for image, *_, split in read()] == [
        ("a.jpg", "test"),
        ("b.jpg", "validation"),
    ]


def test_images_that_no_row_names_are_reported_but_not_used(put, tmp_path):
    put("1.jpg"), put("metadata.csv", "file_name,text\n1.jpg,a cat\n")
    withdrawn = str(put("2.jpg"))
    dataset = read_dataset(tmp_path)
    assert len(dataset.samples) == 1 and [n.file for n in dataset.notices] == [withdrawn]


def test_a_text_file_is_a_text_on_each_line(put, read):
    put("notes.txt", 'Title\n\n"Quoted", with; separators\n  twice \ntwice\nphoto, image')
    expected = ["Title", '"Quoted", with; separators', "twice", "twice", "photo, image"]
    assert read("notes.txt") == read() == [(None, (text,), None, None) for text in expected]


def test_an_item_column_keeps_texts_together(put, read):
    put("t.csv", "item,text\n1,a\n2,b\n1,c\n,d\n,e\n")
    assert [texts for _, texts, *_ in read()] == [("a", "c"), ("b",), ("d",), ("e",)]


def test_medmnist_has_named_labels_and_exact_pixels(tmp_path, read):
    pixels = np.random.default_rng(0).integers(0, 256, (2, 28, 28), dtype=np.uint8)
    arrays = {"train_images": pixels[[0, 0]], "train_labels": [[0], [0]], "val_images": pixels[1:]}
    np.savez(tmp_path / "OrganCMNIST_64.npz", **arrays, val_labels=[[10]])
    samples = read()
    assert [s[2:] for s in samples] == [("bladder", "train")] * 2 + [("spleen", "validation")]
    assert np.array_equal(np.asarray(open_image(samples[2][0]))[..., 0], pixels[1])


def test_medical_abstracts_have_named_labels_and_splits_by_file(put, read):
    put("medical_tc_test.csv", "condition_label,medical_abstract\n4.0,Heart\n")
    assert read() == [(None, ("Heart",), "cardiovascular diseases", None)]
    put("medical_tc_train.csv", "Condition Label;Medical Abstract\n1;Tumour\n")
    put("medical_tc_labels.csv", "condition_label,condition_name\n1,Cancer\n4,Cardiac\n")
    assert read() == [(None, ("Heart",), "cardiac", "test"), (None, ("Tumour",), "cancer", "train")]


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.json", '{"images": [1,]}', "not valid JSON: .*line 1"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", "[]", "holds no images or texts"),
        ("a.json", '{"images": [{}], "annotations": [{"bbox": 1}]}', "no captions"),
        ("a.jsonl", "one\ntwo\n", "line 1: it is not valid JSON"),
        ("a.parquet", "text", "as Parquet"),
        ("a.npz", "text", "as MedMNIST"),
        ("a.xlsx", "PK", "CSV UTF-8"),
        ("a.zip", "PK", "not in a known format"),
        ("a.csv", "image,caption\n", "holds no images or texts"),
        ("a.csv", "foo,bar\n1,2\n", "'foo', 'bar'.*--text-column"),
        ("a.csv", "x,y\na.jpg,b.jpg\n", "several image columns.*--image-column"),
        ("a.csv", "url,image\n1,https://example.org/a.jpg\n", "is a URL"),
        ("a.csv", "a.jpg,a cat\nb.jpg,a dog\n", "Add a header row"),
        ("a.txt", "a cat\ta.jpg\na dog\tb.jpg\n", "Add a header row"),
    ],
    ids=range(15),
)
def test_unusable_files_get_their_cause(put, name, contents, message):
    with pytest.raises(FedTasteError, match=message):
        read_dataset(put(name, contents))


@pytest.mark.parametrize("images", [np.zeros((2, 8, 8, 8), np.uint8), np.array([{}], object)])
def test_volumes_and_pickles_are_refused(tmp_path, images):
    np.savez(tmp_path / "a.npz", train_images=images)
    with pytest.raises(FedTasteError, match="as MedMNIST"):
        read_dataset(tmp_path / "a.npz")


def test_a_folder_of_unrelated_manifests_asks_which(put, read):
    put("old.csv", "text\na\n"), put("new.csv", "text\nb\n")
    with pytest.raises(FedTasteError, match=r"new\.csv, old\.csv\. Give the path of one"):
        read()


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("flickr8k", (4700, 23500, 0, 5)),
        ("ucm/captions.csv", (2100, 10500, 21, 0)),
        ("ucm/karpathy.json", (2100, 10500, 0, 0)),
        ("coco/annotations/captions_val2017.json", (50, 250, 0, 0)),
        ("medmnist/pneumoniamnist.npz", (5856, 0, 2, 0)),
        ("medical_abstracts", (0, 2888, 5, 0)),
    ],
)
def test_public_data_sets(public_data, name, counts):
    found = read_dataset(public_data / name).counts()
    assert tuple(found[key] for key in ("images", "texts", "labels", "skipped")) == counts

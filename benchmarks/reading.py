"""Reading a large manifest

Each image has five captions and is a small file of its own (`--rows` sets the script's size). The
bare loop only parses the CSV rows and stats their images; it cleans, checks and groups nothing.
"""

import argparse
import csv
import io
import json
import os
from collections.abc import Iterator
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet
from PIL import Image
from rows import Row, at_most, report, seconds

from fedtaste.data.reading import read_dataset

TARGET = 4
CAPTIONS = 5


def write_data(folder: Path, rows: int) -> None:
    photo = io.BytesIO()
    Image.linear_gradient("L").resize((32, 32)).convert("RGB").save(photo, "JPEG")
    with (folder / "rows.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "caption", "label", "split"])
        for row in range(rows):
            image = row // CAPTIONS
            name = f"images/{image // 1000}/{image}.jpg"
            if row % CAPTIONS == 0:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(photo.getvalue())
            caption = f"Photo {row}, in which a brown dog runs along the beach" + " at dusk" * (
                row % 7
            )
            writer.writerow([name, caption, f"class {image % 100}", "train"])
    table = pyarrow.csv.read_csv(folder / "rows.csv")
    pyarrow.parquet.write_table(table, folder / "rows.parquet")
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, table.to_pylist())))


def bare_loop(manifest: Path) -> None:
    with manifest.open(newline="") as file:
        rows = list(csv.DictReader(file))
    for name in {row["image"] for row in rows}:
        os.stat(f"{manifest.parent}/{name}")


def measure(folder: Path) -> Iterator[Row]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=250_000)
    rows = parser.parse_args().rows
    write_data(folder, rows)

    def read(file: str, decode_seconds: float = float("inf")) -> float:
        def action() -> None:
            data = read_dataset(
                folder / file, cache_dir=folder / "cache", decode_seconds=decode_seconds
            )
            assert data.counts()["texts"] == rows

        return seconds(action)

    bare = seconds(lambda: bare_loop(folder / "rows.csv"))
    for case, taken in {
        "CSV, no time for decoding": read("rows.csv", 0),
        "JSON Lines, no time for decoding": read("rows.jsonl", 0),
        "Parquet, no time for decoding": read("rows.parquet", 0),
        "CSV, decoding every image": read("rows.csv"),
    }.items():
        yield Row(f"{rows:,} rows of {case}", "", f"{taken:.1f} s")
    again, path = read("rows.csv"), f"{rows:,} rows of CSV, read again"
    yield at_most(TARGET, again / bare, "×", path, "a bare loop", f"{again:.1f} s, {bare:.1f} s")


if __name__ == "__main__":
    report(measure)

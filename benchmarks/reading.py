"""Reading a large manifest, beside a loop that only parses its rows and stats its images.

    python benchmarks/reading.py [--rows 1000000]

Each image has five captions and is a small file of its own. The target is a repeated read within
4 times the bare loop, which cleans, checks and groups nothing.
"""

import argparse
import csv
import io
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet
from PIL import Image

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


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the reading of a large manifest.")
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_data(folder, rows)

        def read(file: str, decode_seconds: float = float("inf")) -> float:
            def action() -> None:
                data = read_dataset(
                    folder / file, cache_dir=folder / "cache", decode_seconds=decode_seconds
                )
                assert data.counts()["texts"] == rows

            return seconds(action)

        bare = seconds(lambda: bare_loop(folder / "rows.csv"))
        times = {
            "bare loop": bare,
            "CSV, no time for decoding": read("rows.csv", 0),
            "JSON Lines, no time for decoding": read("rows.jsonl", 0),
            "Parquet, no time for decoding": read("rows.parquet", 0),
            "CSV, decoding every image": read("rows.csv"),
            "CSV, repeated": read("rows.csv"),
        }
    print(f"{rows:,} rows, {rows // CAPTIONS:,} images")
    for case, taken in times.items():
        print(f"{case:34}{taken:7.2f} s{taken / bare:7.1f} ×")
    if times["CSV, repeated"] > TARGET * bare:
        sys.exit(f"A repeated read took more than {TARGET} times the bare loop.")


if __name__ == "__main__":
    main()

"""Parquet files, with image paths or with the images inside as Hugging Face stores them."""

import json
from pathlib import Path
from typing import Any

from fedtaste.data.columns import Columns
from fedtaste.data.formats.objects import typed_listing
from fedtaste.data.listing import Listing, limit_records
from fedtaste.errors import FedTasteError

MAX_UNPACKED_BYTES = 16_000_000_000


def read_parquet(path: Path, columns: Columns) -> list[Listing]:
    import pyarrow
    import pyarrow.parquet

    try:
        with path.open("rb") as stream:
            file = pyarrow.parquet.ParquetFile(stream)
            count = file.metadata.num_rows
            limit_records(path, count)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if sum(group.total_byte_size for group in groups) > MAX_UNPACKED_BYTES:
                raise FedTasteError(
                    f"{path} unpacks to more than {MAX_UNPACKED_BYTES // 10**9} GB. "
                    "Save the images as files and list their paths."
                )
            class_names = _class_names(file.schema_arrow.metadata or {})
            head = next(file.iter_batches(batch_size=64), None)

            def values(name: str) -> list[Any]:
                cells: list[Any] = file.read([name]).column(0).to_pylist()
                if names := class_names.get(name):
                    return [names.get(cell) if isinstance(cell, int) else cell for cell in cells]
                return cells

            def first_value(name: str) -> object:
                cells = head[name].to_pylist() if head else []
                return next((cell for cell in cells if cell not in (None, "")), None)

            listing = Listing(path, "Parquet", "row", [])
            header, numbers = file.schema_arrow.names, range(1, count + 1)
            return [typed_listing(listing, header, numbers, columns, values, first_value)]
    except (pyarrow.ArrowException, OSError, KeyError, ValueError) as error:
        raise FedTasteError(f"Cannot read {path} as Parquet: {error} Export it again.") from error


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """Hugging Face stores labels as numbers (-1 for none) and their names in the schema."""
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features", {})
    return {
        column: dict(enumerate(feature["names"]))
        for column, feature in features.items()
        if isinstance(feature, dict) and "names" in feature
    }

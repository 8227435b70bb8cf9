"""Graphs in gnn-benchmark's npz format (Shchur et al. 2018), which also stores an owner's part."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from fedtaste.data.graph import (
    MAX_VALUE,
    SPLITS,
    UNKNOWN,
    Graph,
    column_name,
    index_labels,
    link_matrices,
    numbered_columns,
)
from fedtaste.data.graph_reading import ARCHIVE
from fedtaste.errors import FedTasteError
from fedtaste.files import write_whole

FORMAT_VERSION = 1
MAX_UNPACKED_BYTES = 8 * 10**9
MAX_WIDTH = 10**6
CSR_PARTS = ("data", "indices", "indptr", "shape")

Arrays = Mapping[str, NDArray[Any]]


def write_graph(graph: Graph, folder: Path) -> None:
    """Write ``folder/graph.npz``. Columns of ``adj`` past the last node are held elsewhere."""
    arrays: dict[str, Any] = {
        "fedtaste_format": FORMAT_VERSION,
        "labels": graph.labels,
        "splits": graph.splits,
        "node_names": np.array(graph.ids, str),
        "attr_names": np.array(graph.columns, str),
        "class_names": np.array(graph.classes, str),
    }
    adjacency = hstack([graph.links, graph.dangling], format="csr")
    for name, matrix in ("adj", adjacency), ("attr", graph.features):
        arrays |= {f"{name}_{part}": getattr(matrix, part) for part in CSR_PARTS}
    contents = io.BytesIO()
    np.savez(contents, **arrays)
    write_whole(folder / ARCHIVE, contents.getvalue())


def read_archive(path: Path) -> Graph:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            if sum(member.file_size for member in arrays.zip.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES // 10**9} GB")
            if arrays.get("fedtaste_format", FORMAT_VERSION) != FORMAT_VERSION:
                raise ValueError("another release of FedTaste wrote it")
            return _graph(arrays)
    except (
        *(OSError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error),
        *(ValueError, TypeError, KeyError, IndexError),
    ) as error:
        raise FedTasteError(
            f"Cannot read {path} as a gnn-benchmark graph: {error}. Get or export it again."
        ) from error


def _graph(arrays: Arrays) -> Graph:
    adjacency, features = _matrix(arrays, "adj"), _matrix(arrays, "attr")
    nodes, width = features.shape
    if not (0 < nodes == adjacency.shape[0] and 0 < width <= MAX_WIDTH):
        raise ValueError(f"adj has shape {adjacency.shape} and attr has shape {features.shape}")
    if not np.all(np.abs(features.data) <= MAX_VALUE):
        raise ValueError(f"some features are not finite or are beyond ±{MAX_VALUE:g}")
    numbers = _per_node(arrays, "labels", nodes, nodes + MAX_WIDTH)
    class_names = _names(arrays, "class_names") or range(numbers.max() + 1)
    classes, places = index_labels(list(map(str, class_names)))
    ids = _names(arrays, "node_names") or list(map(str, range(nodes)))
    if len(ids) != nodes or numbers.max() >= len(places):
        raise ValueError("node_names or class_names has the wrong length")
    columns = list(map(column_name, _names(arrays, "attr_names")))
    if not len(columns) == len(set(columns)) == width:
        columns = numbered_columns(width)
    links, dangling = link_matrices(nodes, *adjacency.nonzero())
    return Graph(
        ids=ids,
        columns=columns,
        classes=classes,
        features=features.astype(np.float32),
        labels=np.append(places, UNKNOWN)[numbers],
        splits=_per_node(arrays, "splits", nodes, len(SPLITS)),
        links=links,
        dangling=dangling,
    )


def _matrix(arrays: Arrays, name: str) -> csr_array:
    """The format has had three spellings: attr_matrix, attr_matrix.data and attr_data."""
    if f"{name}_matrix" in arrays:
        return csr_array(arrays[f"{name}_matrix"])
    prefix = f"{name}_matrix." if f"{name}_matrix.data" in arrays else f"{name}_"
    data, indices, indptr, shape = (arrays[prefix + part] for part in CSR_PARTS)
    matrix = csr_array((data, indices, indptr), tuple(shape))
    matrix.check_format(full_check=True)
    matrix.sum_duplicates()
    return matrix


def _per_node(arrays: Arrays, name: str, nodes: int, stop: int) -> NDArray[np.int64]:
    values = arrays.get(name, np.full(nodes, UNKNOWN))
    if values.shape != (nodes,) or not np.all(
        (values >= UNKNOWN) & (values < stop) & (values % 1 == 0)
    ):
        raise ValueError(f"{name} must hold a whole number from -1 to {stop - 1} for each node")
    return values.astype(np.int64)


def _names(arrays: Arrays, name: str) -> list[str]:
    try:
        names: list[str] = arrays[name].astype(str).ravel().tolist()
    except (KeyError, ValueError):  # absent, or pickled: numbers serve instead
        return []
    return names

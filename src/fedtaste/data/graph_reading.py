"""Recognising and reading a graph in any of its formats."""

import warnings
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

from fedtaste.data.columns import USUAL_COLUMNS, Columns
from fedtaste.errors import FedTasteError

if TYPE_CHECKING:
    from fedtaste.data.graph import Graph

ARCHIVE = "graph.npz"
TABLE_SUFFIXES = (".csv", ".tsv")


def is_graph(path: Path) -> bool:
    """Whether the path is meant as a graph. This looks at names only, and imports nothing heavy."""
    path = path.expanduser()
    return any([_archive(path), _table(path, "nodes"), _table(path, "edges"), _planetoid(path)])


def read_graph(path: Path, columns: Columns = USUAL_COLUMNS) -> "Graph":
    """Read nodes.csv and edges.csv, a gnn-benchmark npz file or a Planetoid folder."""
    from fedtaste.data.graph_archive import read_archive
    from fedtaste.data.graph_tables import read_tables

    path = path.expanduser()
    nodes, edges, archive = _table(path, "nodes"), _table(path, "edges"), _archive(path)
    if nodes and archive:
        raise FedTasteError(f"{path} holds both {nodes.name} and {archive.name}. Name one of them.")
    if nodes and edges:
        return read_tables(nodes, edges, columns)
    if archive:
        return read_archive(archive)
    if index := _planetoid(path):
        return _read_planetoid(index)
    if found := nodes or edges:
        raise FedTasteError(
            f"{found} needs {'edges' if nodes else 'nodes'}.csv beside it. "
            "For a graph without edges, write an edges.csv with just the header source,target."
        )
    raise FedTasteError(
        f"{path} is not a graph. Give a folder with nodes.csv and edges.csv, a gnn-benchmark npz "
        "file or a Planetoid folder."
    )


def _table(path: Path, stem: str) -> Path | None:
    """That table in the folder, or beside the one of the two that the user named."""
    named = path.stem.lower() in ("nodes", "edges") and path.suffix.lower() in TABLE_SUFFIXES
    folder = path.parent if named else path
    names = [stem + suffix for suffix in TABLE_SUFFIXES]
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    found = [file for file in files if file.name.lower() in names]
    if len(found) > 1:
        raise FedTasteError(f"{folder} holds both {found[0].name} and {found[1].name}. Keep one.")
    return found[0] if found else None


def _archive(path: Path) -> Path | None:
    if (path / ARCHIVE).is_file():
        return path / ARCHIVE
    try:
        with zipfile.ZipFile(path) as archive:
            return path if any(name.startswith("adj_") for name in archive.namelist()) else None
    except (OSError, zipfile.BadZipFile):
        return None


def _planetoid(path: Path) -> Path | None:
    found = [*path.glob("raw/ind.*.test.index"), *path.glob("ind.*.test.index")]
    if len(found) > 1:
        raise FedTasteError(f"{path} holds several Planetoid graphs. Give each its own folder.")
    return found[0] if found else None


def _read_planetoid(index: Path) -> "Graph":
    """Its files are pickles. Its split is dropped, because the FedSage+ protocol has its own."""
    import numpy as np
    from scipy.sparse import csr_array

    from fedtaste.data.graph import UNKNOWN, Graph, link_matrices, numbered_columns

    name = index.name.removeprefix("ind.").removesuffix(".test.index")
    try:
        with warnings.catch_warnings(action="ignore"):  # of deprecations in PyG and the pickles
            from torch_geometric.io import read_planetoid_data

            data = read_planetoid_data(str(index.parent), name)
    except Exception as error:  # Unpickling a damaged file raises all sorts.
        raise FedTasteError(
            f"Cannot read {index.parent} as a Planetoid graph: {error}. Download it again."
        ) from error
    nodes, width = data.x.shape
    links, dangling = link_matrices(nodes, *data.edge_index.numpy())
    return Graph(
        ids=list(map(str, range(nodes))),
        columns=numbered_columns(width),
        classes=list(map(str, range(int(data.y.max()) + 1))),
        features=csr_array(data.x.numpy()),
        labels=data.y.numpy(),
        splits=np.full(nodes, UNKNOWN),
        links=links,
        dangling=dangling,
    )

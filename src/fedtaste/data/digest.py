"""A name for data's contents, by which a node or a run notices that they have changed."""

from collections.abc import Iterator, Sequence

import xxhash

from fedtaste.data.graph import Graph
from fedtaste.data.images import image_bytes
from fedtaste.data.sample import Sample


def data_digest(*parts: Graph | Sequence[Sample]) -> str:
    """Of contents alone: data may move, and a changed file may keep its name, size and date."""
    digest = xxhash.xxh3_64()
    for part in parts:
        digest.update(len(part).to_bytes(8))
        for piece in _graph_pieces(part) if isinstance(part, Graph) else _sample_pieces(part):
            digest.update(piece)
    return digest.hexdigest()


def _graph_pieces(graph: Graph) -> Iterator[bytes]:
    yield ascii((list(graph.ids), list(graph.columns), list(graph.classes))).encode()
    yield graph.labels.tobytes() + graph.splits.tobytes()
    for matrix in (graph.features, graph.links, graph.dangling):
        yield from (array.tobytes() for array in (matrix.indptr, matrix.indices, matrix.data))


def _sample_pieces(samples: Sequence[Sample]) -> Iterator[bytes]:
    for image, *rest in samples:
        yield b"" if image is None else image_bytes(image)
        yield ascii(rest).encode()

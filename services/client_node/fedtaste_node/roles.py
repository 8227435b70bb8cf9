"""The reader and the worker of each job. Torch is slow to import, so it waits until needed."""

from pathlib import Path
from typing import Any

from fedtaste.data.graph_reading import is_graph, read_graph
from fedtaste.data.reading import Columns, read_dataset
from fedtaste.errors import FedTasteError
from fedtaste.methods.method import Job
from fedtaste.settings import Configuration, Role
from fedtaste.worker import NodeContext, Worker


def read_data(path: Path, settings: Configuration) -> tuple[Job, Any, list[str]]:
    """The job that the data suits, the data as its worker takes it, and lines that describe it."""
    columns = Columns.of(settings)
    if is_graph(path):
        graph = read_graph(path, columns)
        return "graph", graph, graph.summary_lines()
    dataset = read_dataset(path, columns, cache_dir=settings.cache_dir)
    return "retrieval", dataset.samples, dataset.summary_lines()


def check_role(job: Job, data: Any, role: Role) -> None:
    if job == "graph":
        from fedtaste.graph.worker import check_role as check_graph

        check_graph(data, role)
    elif role == "owner":
        raise FedTasteError("An owner needs a graph, but --data holds images or texts.")
    else:
        from fedtaste.retrieval.worker import check_role as check_samples

        check_samples(data, role)


def create_worker(job: Job, data: Any, context: NodeContext) -> Worker[Any]:
    if job == "graph":
        from fedtaste.graph.worker import GraphWorker

        return GraphWorker(data, context)
    from fedtaste.retrieval.worker import RetrievalWorker

    return RetrievalWorker(data, context)

import pytest

from fedtaste.data.graph_partition import partition_graph
from graph_federation import citation_graph


@pytest.fixture(scope="session")
def graph():
    return citation_graph().with_splits(0)


@pytest.fixture(scope="session")
def parts(graph):
    return partition_graph(graph, owners=3, partition="random", seed=0)

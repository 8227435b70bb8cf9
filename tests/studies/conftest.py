import pytest

from fedtaste.data.graph_partition import write_graph
from graph_federation import citation_graph


@pytest.fixture
def graph(tmp_path):
    write_graph(citation_graph(nodes=200), tmp_path / "graph")
    return tmp_path / "graph"

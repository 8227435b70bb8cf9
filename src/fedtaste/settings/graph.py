"""Training settings of the graph methods."""

from typing import Literal

from pydantic import Field

from fedtaste.settings.group import Group


class GraphSettings(Group):
    """Graph training"""

    classifier_width: int = Field(32, ge=1, le=512, description="GraphSAGE's hidden units.")
    classifier_dropout: float = Field(
        0.5, ge=0, lt=1, description="Share of hidden units dropped in training."
    )
    classifier_decay: float = Field(0.001, ge=0, le=1, description="GraphSAGE's weight decay.")
    batch_nodes: int = Field(
        16_384, ge=16, description="Most graph nodes whose loss an owner takes in one step."
    )
    generator_rounds: int = Field(
        5, ge=0, description="The first so many rounds also train NeighGen, with the relay."
    )
    hidden_share: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="h, the share of nodes hidden from NeighGen. By default each owner takes it "
        "from its dangling edges.",
    )
    peer_weight: float = Field(
        0.1, ge=0, le=100, description="α, the weight of each peer's term in NeighGen's loss."
    )
    dangling_edges: Literal["use", "ignore"] = Field(
        "use", description="Whether mending uses edges to nodes that an owner does not hold."
    )
    generator: Literal["local", "averaged"] = Field(
        "local", description="Averaging NeighGen is an ablation; owners must allow --min-group 1."
    )

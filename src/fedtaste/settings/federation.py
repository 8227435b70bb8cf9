"""Settings that both jobs share."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from fedtaste.settings.group import Group

Role = Literal["teacher", "student", "owner", "evaluator"]


class RunSettings(Group):
    """Run"""

    method: str = Field("fedtaste", description="The method; it may change other defaults.")
    seed: int = Field(0, ge=0, lt=2**32, description="All randomness derives from it.")
    rounds: int = Field(50, ge=1, le=100_000, description="Training rounds.")
    participation: float = Field(
        0.25, gt=0, le=1, description="Share of each kind of node that trains in a round."
    )
    local_epochs: int = Field(5, ge=1, le=1000, description="Passes over a node's data a round.")
    learning_rate: float = Field(0.01, gt=0, le=10, description="The nodes' step size.")
    aggregation: Literal["mean", "trimmed-mean", "median"] = Field(
        "mean", description="How updates are combined, after their counts and norms are bounded."
    )


class PatienceSettings(Group):
    """Waiting for nodes"""

    min_nodes: int = Field(3, ge=1, description="Nodes that must be ready before the run starts.")
    deadline_s: float = Field(
        1800, gt=0, description="Seconds that a node has for a task before it is left out."
    )
    grace_s: float = Field(
        30, ge=0, description="Seconds that a disconnected node has to come back."
    )
    quorum: float = Field(
        0.5,
        gt=0,
        le=1,
        description="Share of the asked nodes that must answer for a round to count.",
    )


class ServerSettings(Group):
    """Aggregator"""

    listen: str = Field("127.0.0.1:7878", description="HOST:PORT on which nodes connect.")
    metrics_listen: str | None = Field(None, description="HOST:PORT for Prometheus.")
    health_listen: str | None = Field(None, description="HOST:PORT for plaintext gRPC health.")
    certificate: Path | None = Field(
        None, description="Your own PEM certificate chain, for invitations made with --trust."
    )
    private_key: Path | None = Field(None, description="The PEM key of --certificate.")
    local_join: bool = Field(
        True, description="Let your own user on this machine join without an invitation."
    )
    linger_s: float = Field(
        0, ge=0, description="Seconds to go on serving metrics and the model after the run."
    )


class ServiceSettings(Group):
    """Either service"""

    heartbeat_s: float = Field(
        15, ge=0.5, le=3600, description="Seconds of quiet after which a connection is probed."
    )
    log_format: Literal["text", "json"] = Field("text", description="How events are logged.")


class DialSettings(Group):
    """A node's connection"""

    connect_s: float = Field(15, gt=0, description="Seconds to try for the first connection.")
    reconnect_s: float = Field(
        86_400, gt=0, description="Seconds to try again after losing the aggregator."
    )


class NodeSettings(Group):
    """Node"""

    min_group: int = Field(5, ge=1, description="No mean of fewer samples leaves the node.")
    device: str = Field(
        "auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$", description="auto, cpu, cuda or cuda:N."
    )
    weights: Path | None = Field(None, description="The backbone's weights as a local file.")
    cache_dir: Path | None = Field(
        None, description="Folder of the activation cache; the user's cache folder by default."
    )
    cache_gb: float = Field(20, gt=0, description="Most disk space for the activation cache.")


class ClusterSettings(Group):
    """Where a simulation runs"""

    ray: str | None = Field(
        None, description="Run the nodes on Ray: local, auto or the head's HOST:PORT."
    )


class ColumnSettings(Group):
    """Columns with unusual names"""

    image_column: str | None = Field(None, description="The column of image paths.")
    text_column: str | None = Field(None, description="The column of texts.")
    label_column: str | None = Field(None, description="The column of labels.")
    split_column: str | None = Field(None, description="The column of train, validation or test.")


class SplitSettings(Group):
    """Splitting data between nodes"""

    teachers: int = Field(8, ge=1, le=5000, description="Nodes with pairs.")
    image_students: int = Field(12, ge=0, le=5000, description="Nodes with images alone.")
    text_students: int = Field(12, ge=0, le=5000, description="Nodes with texts alone.")
    alpha: float = Field(0.5, gt=0, description="Dirichlet concentration; lower is more skewed.")
    owners: int = Field(3, ge=1, le=5000, description="Nodes that share a graph.")
    partition: Literal["louvain", "random"] = Field("louvain", description="How a graph is cut.")

"""What a method is: the phases that the aggregator plays, and the worker that answers them.

A run is the set-up (round 0), the training rounds (1 to R) and the closing (R + 1). A method writes
each as a generator that asks nodes for work and gets their replies::

    def train(self, round):
        tasks = {member.name: parcel for member in round.sample(teachers, 0.25, "teachers")}
        updates = yield from ask("train", tasks, self.read_update, {"prompt_update"})
        round.state["prompts"] = round.state["prompts"] + average(updates)
        return Outcome(losses={"task": ...})

Connections, deadlines, restarts and bytes are the state machine's business. In return:

- All that outlives a round is in ``round.state``. A round that is interrupted is played again from
  the state it began with, so workers must give the same answer to the same task.
- Replies may be missing, even all of them. Members may join or leave between rounds.
- A task carries everything that it needs. Fields that a node already has are not sent again.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, TypeVar

from google.protobuf.message import Message

from fedtaste.seeds import random_for
from fedtaste.settings import Role, Settings

Job = Literal["retrieval", "graph"]
P = TypeVar("P", bound=Message)
"""The job's parcel: RetrievalParcel or GraphParcel."""
T = TypeVar("T")

State = dict[str, Any]
"""Values are numpy arrays, bytes or plain JSON. Replace a value; never change it in place. Only
replaced values are written when a round is stored, so give what rarely changes its own key."""


@dataclass(frozen=True)
class Member(Generic[P]):
    """A node that is ready for work."""

    name: str
    role: Role
    ready: P
    """The parcel in which it described itself."""


@dataclass(frozen=True)
class Round(Generic[P]):
    """All that a round may depend on."""

    number: int
    seed: int
    members: Sequence[Member[P]]
    """In order of name."""
    state: State

    def with_role(self, *roles: Role) -> list[Member[P]]:
        return [member for member in self.members if member.role in roles]

    def sample(self, members: Sequence[Member[P]], share: float, pool: str) -> list[Member[P]]:
        """That share of ``members``, rounded but at least one, drawn afresh for each pool."""
        count = max(1, math.floor(share * len(members) + 0.5))
        order = random_for(self.seed, "sample", self.number, pool).permutation(len(members))
        return [members[index] for index in sorted(order[:count])]


@dataclass(frozen=True)
class Phase:
    """One exchange with some of the nodes. Made by ``ask``."""

    name: str
    tasks: Mapping[str, Any]
    accept: Callable[[str, Any], Any]
    expects: Callable[[str], Collection[str]]
    optional: bool


Play = Generator[Phase, dict[str, Any], T]


def ask(
    name: str,
    tasks: Mapping[str, P],
    accept: Callable[[str, P], T],
    expects: Collection[str] | Callable[[str], Collection[str]],
    *,
    optional: bool = False,
) -> Play[dict[str, T]]:
    """Give each named node its task, and return the accepted replies in order of name.

    Args:
        name: the phase, as the workers know it.
        tasks: parcels by node. Nodes with the same task should share one parcel object.
        accept: decodes and checks a node's reply, or raises ``Rejected``. It has no side effects.
        expects: the fields that a reply may have, for all nodes or by the node's name.
        optional: go on at the deadline without a quorum, instead of playing the round again.
    """
    if not tasks:
        return {}
    fields = expects if callable(expects) else lambda _: expects
    return (yield Phase(name, tasks, accept, fields, optional))


@dataclass(frozen=True)
class Outcome:
    """What a round measured. It becomes a line of rounds.jsonl and Prometheus gauges."""

    losses: Mapping[str, float] = field(default_factory=dict)
    scores: Mapping[str, float] = field(default_factory=dict)
    """On validation data, in percent. The set-up round's are the untrained model's."""
    gauges: Mapping[str, float] = field(default_factory=dict)
    """Anything else worth watching, such as ``active_edges``."""


@dataclass(frozen=True)
class Closing:
    """What a run leaves behind."""

    model: bytes
    """The contents of model.safetensors, which every node receives."""
    summary: Mapping[str, Any]
    """Keys for summary.json, such as ``zero_shot`` and ``final``: each a mapping of scores."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Plain JSON for the report, such as the blueprint. It holds no samples."""


class Method(ABC, Generic[P]):
    """The aggregator's half of a method. Instances hold the settings and nothing else."""

    job: ClassVar[Job]
    roles: ClassVar[Collection[Role]]
    """The roles that take part. Others are refused, and a simulation does not start them."""
    pooled: ClassVar[bool] = False
    """Whether a simulation gives all training data to one node, as a reference."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Settings whose default differs for this method."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @abstractmethod
    def admit(self, member: Member[P], others: Sequence[Member[P]]) -> None:
        """Raise ``Rejected``, with a reason for that node's operator, if it cannot take part."""

    @abstractmethod
    def lacks(self, members: Sequence[Member[P]]) -> str | None:
        """Who must still join before a round can be played, such as "a teacher"."""

    @abstractmethod
    def open(self, round: Round[P]) -> Play[Outcome]:
        """Fill the empty state. In any round, a ``FedTasteError`` ends the run with its message."""

    @abstractmethod
    def train(self, round: Round[P]) -> Play[Outcome]:
        """Play one training round."""

    @abstractmethod
    def close(self, round: Round[P]) -> Play[Closing]:
        """Settle on the model and score it."""

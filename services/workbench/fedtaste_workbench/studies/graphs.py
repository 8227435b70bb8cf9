"""The studies of FedSage+: the paper's table and ablations, and what mending adds."""

from functools import partial

from fedtaste_workbench.studies.grid import Study, Variant

_graph_study = partial(
    Study, job="graph", measures=("accuracy", "own_accuracy"), reduced={"rounds": 20}
)
_plus = partial(Variant, method="fedsage-plus")

_OWNERS = [Variant(f"M = {owners}", owners=owners) for owners in (3, 5, 10)]
_IGNORING = _plus("fedsage-plus, dangling edges ignored", dangling_edges="ignore")


def _methods(*names: str) -> list[Variant]:
    return [Variant(name, method=name) for name in names]


STUDIES = [
    _graph_study(
        name="graph-methods",
        title="The graph methods with 3, 5 and 10 owners",
        rows=_methods("locsage", "fedsage", "fedsage-plus", "globsage"),
        columns=_OWNERS,
        seeds=5,
        against="fedsage",
    ),
    _graph_study(
        name="graph-mending",
        title="What mending adds on a random partition, where most edges are cut",
        rows=[
            *_methods("fedsage", "fedsage-plus"),
            _plus("fedsage-plus, no peers' term", peer_weight=0),
            _plus("fedsage-plus, untrained NeighGen", generator_rounds=0),
            _IGNORING,
            *_methods("globsage"),
        ],
        columns=[Variant("M = 10", owners=10, partition="random")],
        seeds=5,
        against="fedsage",
    ),
    _graph_study(
        name="graph-hidden-share",
        title="The share h of nodes hidden from NeighGen",
        rows=[*_methods("fedsage-plus"), _IGNORING],
        columns=[
            Variant("automatic"),
            *(Variant(f"h = {h}", hidden_share=h) for h in (0.01, 0.05, 0.15, 0.3, 0.5)),
        ],
        plot="lines",
    ),
    _graph_study(
        name="graph-generator",
        title="Local against averaged NeighGen, both at --min-group 1",
        rows=[_plus(kind, generator=kind, min_group=1) for kind in ("local", "averaged")],
        columns=_OWNERS,
        against="local",
    ),
]

"""One owner's NeighGen: its start, its part in the relay, a round of training, and mending."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import cross_entropy

from fedtaste.data.graph import UNKNOWN, Graph, Indices
from fedtaste.graph import neighgen
from fedtaste.graph.groups import Groups
from fedtaste.graph.impairment import MAX_NEIGHBOURS, Impaired, choose_hidden_share, impair
from fedtaste.graph.mending import mend, missing_links
from fedtaste.graph.relay import POINTS, mean_target
from fedtaste.graph.sage import Parts, View, as_parts, differentiate, draw_batch, graph_sage
from fedtaste.graph.sparse import Sparse, row_means, used_columns
from fedtaste.graph.weights import Adam, Floats, Layout, generator_layout, initial_weights, unpack
from fedtaste.seeds import random_for
from fedtaste.settings import Settings

RATE = 0.03
DECAY = 1e-3


@dataclass(frozen=True)
class Request:
    """The groups for which an owner asks its peers in one round."""

    view: View
    places: Tensor
    """[members]: the groups' members in the view."""
    mean: Sparse
    """[points, members]"""
    seed: int

    def generate(self, weights: Parts) -> Tensor:
        """[points, columns]: each group's mean generated neighbour, under the request's noise."""
        embeddings = graph_sage(weights, self.view).index_select(0, self.places)
        codes = neighgen.neighbour_codes(weights, embeddings, random_for(self.seed))
        return (self.mean @ codes) @ neighgen.prototypes(weights)


@dataclass(frozen=True)
class Generator:
    """Each method depends on its arguments alone, so a replayed round comes out the same."""

    graph: Graph
    groups: Groups
    settings: Settings
    owner: str

    @cached_property
    def layout(self) -> Layout:
        return generator_layout(len(self.graph.columns), len(self.graph.classes))

    @cached_property
    def means(self) -> csr_array:
        """[groups, columns]. The prototypes learn from these alone, so they cannot copy a row."""
        return csr_array(self.groups.mean @ self.graph.features)

    @cached_property
    def _view(self) -> View:
        return View.of(self.graph.features, self.graph.links)

    def start(self) -> Adam:
        """Each prototype starts as the mean of its class's groups, and dGen at nothing missing."""
        weights = initial_weights(self.layout, random_for(self.settings.seed, "generator"))
        parts, training = unpack(weights, self.layout), self.graph.labelled("train")
        groups_of_class = csr_array(
            (np.ones(len(training)), (self.graph.labels[training], self.groups.group_of[training])),
            (len(self.graph.classes), self.means.shape[0]),
        )
        class_means = (row_means(groups_of_class) @ self.means).toarray()
        parts["prototypes"][:] = class_means / neighgen.PROTOTYPE_UNIT
        parts["degree_bias"][:] = -2
        return Adam.at(weights)

    def request(self, round: int) -> Request:
        random = random_for(self.settings.seed, "request", round, self.owner)
        mean = self.groups.mean[draw_batch(np.arange(self.means.shape[0]), POINTS, random)]
        members = used_columns(mean)
        view, places = self._view.around(members)
        seed = int(random.integers(2**63))
        return Request(view, torch.as_tensor(places), Sparse(mean[:, members]), seed)

    def generate(self, weights: Floats, request: Request) -> Floats:
        return request.generate(as_parts(weights, self.layout)).numpy(force=True)

    def train(
        self, state: Adam, round: int, request: Request, relayed: Floats, peers: int
    ) -> tuple[Adam, float]:
        """A round of training, and its last loss. ``relayed`` sums the peers' gradients."""
        settings = self.settings
        random = random_for(settings.seed, "impair", round, self.owner)
        share = settings.hidden_share or choose_hidden_share(self.graph)
        impaired = impair(self.graph, share, settings.batch_nodes, random)
        hidden = impaired.hidden[impaired.hidden[:, 0] != UNKNOWN]
        targets = Sparse(self._slot_targets(hidden))
        target = mean_target(self.generate(state.weights, request), relayed, max(peers, 1))

        def whole_loss(weights: Parts) -> Tensor:
            loss = self._own_loss(weights, impaired, targets, random)
            cross = neighgen.peer_loss(request.generate(weights), torch.as_tensor(target), peers)
            return loss + settings.peer_weight * cross

        for _ in range(settings.local_epochs):
            loss, gradient = differentiate(whole_loss, state.weights, self.layout)
            state = state.step(gradient, RATE, DECAY)
        return state, loss

    def _slot_targets(self, hidden: Indices) -> csr_array:
        """[hidden.size, columns]: the mean of each hidden neighbour's group; zero for padding."""
        slots = np.flatnonzero(hidden != UNKNOWN)
        chosen = (slots, self.groups.group_of[hidden.ravel()[slots]])
        shape = (hidden.size, self.means.shape[0])
        return csr_array((np.ones(len(slots), np.float32), chosen), shape) @ self.means

    def _own_loss(
        self, weights: Parts, impaired: Impaired, targets: Sparse, random: np.random.Generator
    ) -> Tensor:
        """Equation 5: the losses of degrees, features and labels."""
        embeddings = graph_sage(weights, impaired.view)
        embeddings = embeddings.index_select(0, torch.as_tensor(impaired.places))
        hidden = torch.as_tensor(impaired.hidden != UNKNOWN)
        loss = neighgen.degree_loss(
            neighgen.missing_degrees(weights, embeddings), hidden.sum(dim=1)
        )
        if (bereft := hidden[:, 0]).any():
            slots = embeddings[bereft][:, None].expand(-1, MAX_NEIGHBOURS, -1)
            codes = neighgen.neighbour_codes(weights, slots, random)
            prototypes = neighgen.prototypes(weights)
            loss = loss + neighgen.reconstruction_loss(codes, prototypes, targets, hidden[bereft])
        labels = torch.as_tensor(self.graph.training_labels()[impaired.nodes])
        if (labels != UNKNOWN).any():
            loss = loss + cross_entropy(embeddings @ weights["code"], labels, ignore_index=UNKNOWN)
        return loss

    def mended(self, weights: Floats) -> View:
        parts = as_parts(weights, self.layout)
        embeddings = graph_sage(parts, self._view)
        degrees = neighgen.missing_degrees(parts, embeddings).numpy(force=True)
        added = missing_links(self.graph, degrees)
        # A node that several nodes miss is generated from the mean of their embeddings.
        origins = Sparse(row_means(csr_array(added.T))) @ embeddings
        random = random_for(self.settings.seed, "mend", self.owner)
        codes = neighgen.neighbour_codes(parts, origins, random).numpy(force=True)
        return mend(self.graph, added, codes, neighgen.prototypes(parts).numpy(force=True))

"""Flower's half of round_overhead.py, which runs it with Flower's own interpreter.

As a program it is either end of the gRPC streaming API. As a module it is an app for SuperLink.
"""

import sys
import time
from pathlib import Path

import numpy as np
from flwr.client import ClientApp, NumPyClient, start_client
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerApp, ServerAppComponents, ServerConfig, start_server
from flwr.server.strategy import FedAvg


class Node(NumPyClient):
    def fit(self, parameters, config):
        return [parameters[0] + 1], 1, {}


def strategy(nodes: int, size: int, log: Path) -> FedAvg:
    """Plain averaging, which notes the time at which each round ends."""

    def note(metrics: list) -> dict:
        assert len(metrics) == nodes
        with log.open("a") as file:
            print(time.monotonic(), file=file)
        return {}

    return FedAvg(
        fraction_evaluate=0,
        min_fit_clients=nodes,
        min_available_clients=nodes,
        initial_parameters=ndarrays_to_parameters([np.zeros(size, np.float32)]),
        fit_metrics_aggregation_fn=note,
    )


def components(context) -> ServerAppComponents:
    given = context.run_config
    return ServerAppComponents(
        strategy=strategy(given["nodes"], given["size"], Path(given["log"])),
        config=ServerConfig(given["rounds"]),
    )


server_app = ServerApp(server_fn=components)
client_app = ClientApp(client_fn=lambda context: Node().to_client())

if __name__ == "__main__":
    side, address, *numbers = sys.argv[1:]
    certificate = Path("certificate.pem").read_bytes()
    if side == "node":
        start_client(
            server_address=address, client=Node().to_client(), root_certificates=certificate
        )
    else:
        nodes, size, rounds = map(int, numbers)
        start_server(
            server_address=address,
            config=ServerConfig(rounds),
            strategy=strategy(nodes, size, Path("ends.txt")),
            certificates=(certificate, certificate, Path("key.pem").read_bytes()),
        )

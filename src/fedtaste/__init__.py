"""The FedTaste library: everything that the aggregator, the nodes and the workbench share."""

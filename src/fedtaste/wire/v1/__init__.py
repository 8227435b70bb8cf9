"""Generated from protos/fedtaste/v1 by `make protos`."""

"""Training settings of the graph methods."""

from fedtaste.settings.group import Group


class GraphSettings(Group):
    """Graph training"""

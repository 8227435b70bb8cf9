"""The image-text job: its messages, its model file and the work of a node."""

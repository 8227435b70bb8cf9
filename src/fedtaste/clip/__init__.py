"""Frozen CLIP, its cached activations, readout prompts, and the trained model."""

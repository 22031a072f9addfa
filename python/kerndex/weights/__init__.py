"""Quantised weights: read as checkpoints store them, and laid out once for a target's kernels."""

"""Timing on a GPU. It uses PyTorch for memory, graphs and events."""

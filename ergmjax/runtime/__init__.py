"""Argument validation, devices, compilation, threads, checkpoints and files."""

"""Configs for the quantized models of other runtimes."""

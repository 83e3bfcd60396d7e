"""Builds language models."""

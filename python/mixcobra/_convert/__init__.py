"""Converts fitted base models into the crate's steps, and checks each against the original."""

from .pool import ConvertedPool

__all__ = ["ConvertedPool"]

"""Generating text with a decoder-only language model."""

from ferrule.generation.decoder import Decoder

__all__ = ["Decoder"]

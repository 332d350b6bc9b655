"""Holding a compiled model to the reference engine, step by step and pass by pass."""

from ferrule.validate.html import page
from ferrule.validate.peers import run_peer
from ferrule.validate.report import Report, check, differences
from ferrule.validate.reproducer import write_reproducer

__all__ = ["Report", "check", "differences", "page", "run_peer", "write_reproducer"]

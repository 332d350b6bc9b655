"""Running compiled programs: the native call, its memory, and the thread pool."""

from ferrule.runtime.executable import Call, Executable, Mismatch, Runner, StagedCall
from ferrule.runtime.memory import Segment, Workspaces, aligned_empty
from ferrule.runtime.program import Pattern, Plan, PlanStep, Program, Slot, Stage

__all__ = [
    "Call",
    "Executable",
    "Mismatch",
    "Pattern",
    "Plan",
    "PlanStep",
    "Program",
    "Runner",
    "Segment",
    "Slot",
    "Stage",
    "StagedCall",
    "Workspaces",
    "aligned_empty",
]

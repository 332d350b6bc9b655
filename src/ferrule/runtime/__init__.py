"""Running compiled programs: the native call, its memory, and the thread pool."""

from ferrule.runtime.executable import Call, Executable, LastStage, Mismatch, Runner, StagedCall
from ferrule.runtime.memory import Segment, Workspaces, aligned_empty
from ferrule.runtime.program import Pattern, Plan, PlanStep, Program, Slot, Stage
from ferrule.runtime.shortcut import Shortcut

__all__ = [
    "Call",
    "Executable",
    "LastStage",
    "Mismatch",
    "Pattern",
    "Plan",
    "PlanStep",
    "Program",
    "Runner",
    "Segment",
    "Shortcut",
    "Slot",
    "Stage",
    "StagedCall",
    "Workspaces",
    "aligned_empty",
]

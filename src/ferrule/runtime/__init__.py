"""Running compiled programs: the native call, its memory, and the thread pool."""

from ferrule.runtime.executable import Call, Executable, Workspaces, aligned_empty
from ferrule.runtime.program import Pattern, Plan, PlanStep, Program, Slot

__all__ = [
    "Call",
    "Executable",
    "Pattern",
    "Plan",
    "PlanStep",
    "Program",
    "Slot",
    "Workspaces",
    "aligned_empty",
]

"""Where a model's time goes, and the code that spends it."""

from ferrule.profiling.listing import Listing, list_steps
from ferrule.profiling.peaks import Peaks, measure_peaks
from ferrule.profiling.timing import Profile, Step, profile
from ferrule.profiling.trace import chrome_trace

__all__ = [
    "Listing",
    "Peaks",
    "Profile",
    "Step",
    "chrome_trace",
    "list_steps",
    "measure_peaks",
    "profile",
]

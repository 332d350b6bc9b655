"""A profile in the Trace Event format, which Perfetto and chrome://tracing open."""

from ferrule.profiling.timing import Profile


def chrome_trace(profile: Profile) -> dict[str, object]:
    """A typical call. The steps of a loop follow each other, each with all its turns as one."""
    events, end = [], 0.0
    for step in profile.steps:
        if step.launches:
            start, duration = max(step.start * 1e6, end), step.seconds * 1e6
            end = start + duration
            details = ("number", "output", "sources", "launches", "operations", "bytes")
            place = {"ph": "X", "pid": 1, "tid": 1, "ts": start, "dur": duration}
            events.append(place | {"name": step.name, "args": {k: vars(step)[k] for k in details}})
    return {"traceEvents": events}

"""Which graph, and which compiled program, serves a call.

A *variant* is one program of a model. It follows from the model, the options and the call, and
never from earlier calls: every axis that the file leaves open is a symbol, every size that comes
from data is measured at run time, and all else that tracing learns of the call is a guard.
"""

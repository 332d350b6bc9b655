"""The kernels of `Attention`, which take the keys a block at a time and never hold all the scores.

`many.py` has a query in each lane. `one.py` has a key in each lane, and serves a single token. Both
add the same terms in the same order, with `blocks.py`. So a token's result has the same bits
whether it comes in a prompt or alone.
"""

from ferrule.kernels.attend import many, one  # noqa: F401

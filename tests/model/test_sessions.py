"""`Model.session`."""

import gc
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrule
from ferrule.runtime import Call
from tests.model.compiling import add, broadcast
from tests.model.test_serving import counter
from tests.support import compilations


def count(session, feeds, times=1):
    return [session.run(feeds)["y"].item() for _ in range(times)]


def test_each_session_has_a_state_of_its_own(engine):
    data, feeds = counter()
    model = ferrule.load(data, engine=engine)
    assert count(model, feeds, 2) == [1, 2]
    a, b = model.session(), model.session()
    assert count(a, feeds, 3) == [1, 2, 3] and count(b, feeds) == [1]
    a.reset()
    assert [count(each, feeds) for each in (model, a, b)] == [[3], [1], [2]]
    model.reset()
    del model
    gc.collect()
    assert count(b, feeds) == [3]


def test_sessions_share_code():
    model = ferrule.load(broadcast().SerializeToString())
    assert add(model.session(), 3, 3) == 1
    assert add(model, 5, 5) == add(model.session(), 7, 7) == 0


def test_sessions_that_start_together_compile_once():
    data, feeds = counter()
    model = ferrule.load(data)

    def use(_):
        with compilations() as seen:
            assert count(model.session(), feeds, 200) == list(range(1, 201))
        return len(seen)

    with ThreadPoolExecutor(4) as callers:
        assert sum(callers.map(use, range(8))) == 1


def test_sessions_run_at_the_same_time(monkeypatch):
    data, feeds = counter()
    model, both, call = ferrule.load(data), threading.Barrier(2, timeout=20), Call.__call__
    met = []

    def meeting(self, arrays):
        met.append(both.wait())
        return call(self, arrays)

    monkeypatch.setattr(Call, "__call__", meeting)
    with ThreadPoolExecutor(2) as callers:
        counts = callers.map(lambda each: count(each, feeds, 2), [model, model.session()])
    assert list(counts) == [[1, 2], [1, 2]] and len(met) == 4


def test_a_refused_call_keeps_the_state():
    data, feeds = counter()
    session = ferrule.load(data).session()
    count(session, feeds)
    with pytest.raises(ferrule.FerruleError, match=r"the model: .*'x'"):
        session.run({"x": np.ones((1, 1))})
    assert count(session, feeds) == [2]


def test_a_pickle_holds_the_models_own_state():
    data, feeds = counter()
    model = ferrule.load(data)
    count(model, feeds, 2), count(model.session(), feeds, 5)
    copy = pickle.loads(pickle.dumps(model))
    assert count(copy.session(), feeds) == [1] and count(copy, feeds) == [3]

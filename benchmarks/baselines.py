"""What cpstream is compared with. Each runs in a fresh process with only its own imports, and prints its figure.

That matters: a bare read loop is about 40% slower in a process that has imported pandas, since the garbage collector
then has more to walk. `harness.baseline` starts them.
"""

import sys
import time


def _seconds(work, repeats):
    work()
    began = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - began) / repeats


def every_hash(port):
    """Seconds to read every calibrator's `current` hash in one pipeline of redis-py."""
    import redis

    client = redis.Redis(port=int(port), decode_responses=True)

    def read():
        pipeline = client.pipeline(transaction=False)
        for name in client.smembers("cpstream:calibrators"):
            pipeline.hgetall(f"cpstream:{{{name}}}:current")
        pipeline.execute()

    return _seconds(read, 2)


def xread(port, stream):
    """Entries a second through redis-py's XREAD COUNT 1000, with its defaults."""
    import redis

    client, cursor, count = redis.Redis(port=int(port)), "0", 0
    total, began = client.xlen(stream), time.perf_counter()
    while count < total:
        [(_, entries)] = client.xread({stream: cursor}, count=1000)
        cursor, count = entries[-1][0], count + len(entries)
    return total / (time.perf_counter() - began)


def hget(port, key, field):
    """Seconds for one HGET."""
    import redis

    client = redis.Redis(port=int(port))
    return _seconds(lambda: client.hget(key, field), 10_000)


def crepes(window, with_p_value):
    """Events a second, refitting to the window and giving an interval at each."""
    import numpy as np
    from crepes import ConformalRegressor

    window = int(window)
    scores, events = np.random.default_rng(0).random(window + 2001), iter(range(2001))

    def one_event():
        at = next(events)
        model = ConformalRegressor().fit(scores[at : at + window])
        model.predict_int(np.zeros(1), confidence=0.9)
        if int(with_p_value):
            model.predict_p(np.zeros(1), scores[at + window :][:1], smoothing=False)

    return 1 / _seconds(one_event, 2000)


def mapie(window):
    """Events a second, conformalising on the window and giving an interval at each."""
    import numpy as np
    from mapie.regression import SplitConformalRegressor
    from sklearn.dummy import DummyRegressor

    window = int(window)
    scores, events, features = np.random.default_rng(0).random(window + 301), iter(range(301)), np.zeros((window, 1))
    model = DummyRegressor(strategy="constant", constant=0).fit(features, scores[:window])

    def one_event():
        at = next(events)
        regressor = SplitConformalRegressor(model, confidence_level=0.9, prefit=True)
        regressor.conformalize(features, scores[at : at + window]).predict_interval(features[:1])

    return 1 / _seconds(one_event, 300)


def dirichlet():
    """Seconds for a bound on 10,000 losses from 1,000 draws."""
    import numpy as np

    random = np.random.default_rng(0)
    losses = np.append(random.random(10_000), 1)
    return _seconds(lambda: np.quantile(random.dirichlet(np.ones(10_001), 1000) @ losses, 0.95), 3)


def grid_crc():
    """Seconds for crc over 10,000 curves of ten steps, on a grid of 100 points."""
    import numpy as np

    steps, grid = np.random.default_rng(0).random((10_000, 10)), np.linspace(0, 1, 100)

    def threshold():
        risks = (steps[:, :, None] > grid).mean(axis=(0, 1))
        return grid[np.argmax((10_000 * risks + 1) / 10_001 <= 0.1)]

    return _seconds(threshold, 20)


if __name__ == "__main__":
    print(globals()[sys.argv[1]](*sys.argv[2:]))

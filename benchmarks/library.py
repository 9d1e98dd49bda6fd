"""`Client` and `Calibrator`, as a user's program calls them."""

from benchmarks.builds import HERE
from benchmarks.harness import CURRENT, Rate, baseline, deployment, in_process, measured, verdict
from tests.support.workers import Feed


def lookup(runs):
    """Each build's client reads the same hash, which this checkout's worker publishes."""

    def measure(build):
        cached, uncached = in_process(build, "lookup", server.url)
        bare = baseline("hget", server.port, CURRENT, "threshold:split:0.1")
        return cached * 1e6, uncached * 1e6, bare * 1e6, cached / bare

    with deployment(HERE, {"m": {}}) as (server, _):
        Feed(server.client).send([{"loss": 0.5}] * 50).caught_up()
        found = measured(runs, measure)
    cached, uncached, bare, ratio = found.medians
    yield f"{cached:.1f} µs; bare HGET {bare:.0f} µs; share of its time {verdict(ratio, 0.1, False)}"
    yield f"with no cache: {uncached:.0f} µs"
    yield from found.against("µs cached", "µs with no cache")


def calibrator(runs):
    """`Calibrator` with its defaults and a window of 10,000, against libraries that refit at each event."""

    def measure(build):
        on_arrays, singly = in_process(build, "calibrator")
        crepes, mapie = baseline("crepes", 10_000, 0), baseline("mapie", 10_000)
        return on_arrays, singly, crepes, mapie, on_arrays / crepes, singly / crepes, singly / mapie

    found = measured(runs, measure)
    on_arrays, singly, crepes, mapie, ratio, to_crepes, to_mapie = found.medians
    yield f"on arrays {on_arrays:,.0f} events/s; crepes {crepes:,.0f}; ratio {verdict(ratio, 100)}"
    yield f"one at a time, with a threshold after each, {singly:,.0f}; MAPIE {mapie:,.0f}"
    yield f"times MAPIE {to_mapie:.2f}; times crepes {verdict(to_crepes, 15)}"
    yield from found.against(Rate("events/s on arrays"), Rate("events/s one at a time"))

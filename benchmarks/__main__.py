"""`python -m benchmarks [NAME[:ROW,...]...] [--against COMMIT]`. docs/performance.md describes each benchmark."""

from importlib import import_module

import click

from benchmarks import builds, harness

BENCHMARKS = {
    "drain": "throughput.drain",
    "shapes": "shapes.shapes",
    "million": "throughput.million",
    "groups": "throughput.groups",
    "workers": "throughput.workers",
    "replay": "throughput.replay",
    "lplus": "kernels.lplus",
    "curves": "kernels.curves",
    "lookup": "library.lookup",
    "serve": "serving.serving",
    "calibrator": "library.calibrator",
    "sizing": "sizing.sizing",
    "live": "live.live",
    "latency": "latency.latency",
    "takeover": "latency.takeover",
    "scale": "scale.scale",
    "pages": "pages.pages",
    "turns": "turns.turns",
    "backup": "repair.backup",
    "rebuild": "repair.rebuild",
    "adaptive": "adaptive.adaptive",
    "decisions": "decisions.decisions",
    "approval": "approval.approval",
    "alarms": "alarms.main",
    "health": "health.health",
    "explaining": "explaining.explaining",
    "judging": "judging.judging",
    "comparing": "comparing.comparing",
    "coco": "coco.main",
    "paper": "statistics.paper",
    "drift": "statistics.drift",
    "electricity": "statistics.electricity",
}
"""Each one's module and function. A module with `ROWS` has rows that can be run alone, as in `shapes:loss,late`."""

SPEED = {"shapes": 1, "groups": 1, "live": 1, "lookup": 5, "serve:rate": 3, "rebuild": 1}
"""The main figures, which the name `speed` stands for, and as many runs of each as keep the whole short."""
_RUNS = 5


def _parse(choice):
    """A benchmark's name, its function, and those of its rows that are asked for."""
    name, _, listed = choice.partition(":")
    if name not in BENCHMARKS:
        raise click.UsageError(f"{name!r} is not one of the benchmarks: speed, {', '.join(BENCHMARKS)}")
    module_name, function = BENCHMARKS[name].split(".")
    module = import_module(f"benchmarks.{module_name}")
    rows = listed.split(",") if listed else []
    known = getattr(module, "ROWS", {})
    for row in rows:
        if row not in known:
            raise click.UsageError(f"{name} has no row {row!r}; it has {', '.join(known) or 'none to choose'}")
    return name, getattr(module, function), rows


@click.command()
@click.argument("choices", nargs=-1, metavar="[NAME[:ROW,...]]...")
@click.option("--runs", type=click.IntRange(1), help=f"Take the median of this many: {_RUNS}, or fewer in speed.")
@click.option("--against", metavar="COMMIT|PATH", help="Also run this commit or installed checkout, and give ratios.")
def main(choices, runs, against):
    usual_runs = {}
    for choice in choices or BENCHMARKS:
        usual_runs |= SPEED if choice == "speed" else {choice: _RUNS}
    chosen = [(*_parse(choice), runs or usual) for choice, usual in usual_runs.items()]
    if against:
        harness.BUILDS.append(builds.find(against))
    for build in harness.BUILDS:
        click.echo(f"{build.root}: {build.version()}")
    for name, benchmark, rows, own_runs in chosen:
        click.echo(f"\n{name}")
        for line in benchmark(own_runs, *rows):
            click.echo(f"  {line}")


main()

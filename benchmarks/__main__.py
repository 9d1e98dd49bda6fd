"""`python -m benchmarks [NAME[:ROW,...]...]`. Each figure stands beside its baseline from the same run."""

import click

from benchmarks import (
    adaptive,
    alarms,
    approval,
    coco,
    comparing,
    decisions,
    harness,
    health,
    kernels,
    latency,
    live,
    pages,
    repair,
    scale,
    serving,
    shapes,
    sizing,
    statistics,
    throughput,
    turns,
)

BENCHMARKS = {
    "drain": throughput.drain,
    "shapes": shapes.shapes,
    "million": throughput.million,
    "groups": throughput.groups,
    "replay": throughput.replay,
    "lplus": kernels.lplus,
    "curves": kernels.curves,
    "lookup": kernels.lookup,
    "serve": serving.serving,
    "calibrator": kernels.calibrator,
    "sizing": sizing.sizing,
    "live": live.live,
    "latency": latency.latency,
    "takeover": latency.takeover,
    "scale": scale.scale,
    "pages": pages.pages,
    "turns": turns.turns,
    "repair": repair.repair,
    "adaptive": adaptive.adaptive,
    "decisions": decisions.decisions,
    "approval": approval.approval,
    "alarms": alarms.main,
    "health": health.health,
    "comparing": comparing.comparing,
    "coco": coco.main,
    "paper": statistics.paper,
    "drift": statistics.drift,
    "electricity": statistics.electricity,
}
ROWS = {"shapes": shapes.SHAPES, "live": live.ROWS, "health": health.ROWS, "serve": serving.ROWS}
"""The benchmarks whose rows can be run alone, as in `shapes:loss,late`."""


def _parse(choice):
    """A benchmark's name, and those of its rows that are asked for."""
    name, _, listed = choice.partition(":")
    if name not in BENCHMARKS:
        raise click.UsageError(f"{name!r} is not one of the benchmarks: {', '.join(BENCHMARKS)}")
    rows = listed.split(",") if listed else []
    known = ROWS.get(name, {})
    for row in rows:
        if row not in known:
            raise click.UsageError(f"{name} has no row {row!r}; it has {', '.join(known) or 'none to choose'}")
    return name, rows


@click.command()
@click.argument("choices", nargs=-1, metavar="[NAME[:ROW,...]]...")
@click.option("--runs", default=5, help="Timed figures are the median of this many.")
@click.option("--release", is_flag=True, help="Run 0.2 in the workers, to compare with it.")
def main(choices, runs, release):
    chosen = [_parse(choice) for choice in choices or BENCHMARKS]
    if release:
        harness.WORKER_ENV |= harness.released_env()
    for name, rows in chosen:
        click.echo(f"\n{name}")
        for line in BENCHMARKS[name](runs, *rows):
            click.echo(f"  {line}")


main()

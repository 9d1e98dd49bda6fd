"""Looking a server over: whether it is fit to hold calibrators, and which events streams it has."""

from collections.abc import Iterator

from cpstream.errors import CpstreamError, Unavailable
from cpstream.schema import name_problem
from cpstream.store.keys import literally
from cpstream.store.requests import unless_failed
from cpstream.store.server import Server


def _infos(server: Server) -> list[dict[str, str]]:
    """INFO from each primary that allows it. Managed servers that refuse CONFIG still allow INFO.

    A cluster's nodes that can't be reached are left out, so that they hide nothing about the others.
    """
    replies = []
    for node in server.nodes():
        try:
            answers, _ = server.exchange(node, [("INFO",)])
        except Unavailable:
            if not server.is_cluster:
                raise
        else:
            replies += answers
    pages = [reply.decode(errors="replace").splitlines() for reply in replies if isinstance(reply, bytes)]
    return [dict(line.split(":", 1) for line in page if ":" in line) for page in pages]


def check_version(server: Server) -> None:
    for info in _infos(server):
        version = info.get("redis_version", "7")
        if int(version.split(".")[0]) < 7:
            raise CpstreamError(f"Redis at {server.address} is version {version}, and cpstream needs 7.0 or later")
        if info.get("cluster_enabled") == "1" and not server.is_cluster:
            raise CpstreamError(f"Redis at {server.address} is a cluster node, so the URL needs redis+cluster://")


def concerns(server: Server) -> set[str]:
    """What an operator should know about the server's memory now."""
    found = set()
    for info in _infos(server):
        policy = info.get("maxmemory_policy", "")
        if policy.startswith("allkeys-"):
            found.add(f"Redis has maxmemory-policy {policy}, so it may evict windows; set noeviction")
        if 0 < 0.95 * int(info.get("maxmemory", 0)) <= int(info.get("used_memory", 0)):
            found.add("Redis is at or near maxmemory, where it refuses producers' entries; cpstream carries on")
    return found


_KEYS_AT_A_TIME = 1000  # which takes Redis under a millisecond


def stream_names(server: Server, prefix: str) -> Iterator[list[str]]:
    """The calibrator names that have an events stream, from one short SCAN after another on every primary.

    A node that fails is raised only once the others have been scanned.
    """
    start = f"{prefix}:{{"
    end = "}:events"
    options = "MATCH", f"{literally(start)}*{end}", "COUNT", _KEYS_AT_A_TIME, "TYPE", "stream"
    failure = None
    for node in server.nodes(afresh=True):  # SCAN is never redirected, so nothing else would tell of a new primary
        try:
            for keys in server.scan_node(node, *options):
                names = [key.decode(errors="replace")[len(start) : -len(end)] for key in keys]
                yield [name for name in names if not name_problem(name)]
        except Unavailable as error:
            failure = type(error)(*error.args)  # a copy holds no frames
    unless_failed(failure)

"""Who should run what. Every worker works this out from the same notices, so none has to lead."""

from collections.abc import Mapping

from cpstream.store.roster import Notice


def assign(notices: Mapping[str, Notice]) -> dict[str, str]:
    """Each calibrator's worker: one with its highest revision, evenly to within one, moving few.

    >>> wants = {"a": 0, "b": 0, "c": 0}
    >>> assign({"old": Notice(wants, holds=["a", "b", "c"]), "new": Notice(wants, holds=[])})
    {'a': 'new', 'b': 'old', 'c': 'old'}
    """
    workers = sorted(notices)
    holders = {name: worker for worker in workers for name in notices[worker].holds}
    able: dict[str, list[str]] = {}
    for name in sorted({name for notice in notices.values() for name in notice.wants}):
        revisions = {worker: notices[worker].wants.get(name, -1) for worker in workers}
        best = max(revisions.values())
        able[name] = [worker for worker in workers if revisions[worker] == best]

    owners = {name: holders[name] for name in able if holders.get(name) in able[name]}
    load = dict.fromkeys(workers, 0)
    for worker in owners.values():
        load[worker] += 1
    free = sorted(able.keys() - owners.keys(), key=lambda name: (len(able[name]), name))
    for name in free:
        owners[name] = min(able[name], key=load.__getitem__)
        load[owners[name]] += 1

    moved = True
    while moved:  # each move lowers the sum of the squared loads, so this ends
        moved = False
        for name in able:
            idlest = min(able[name], key=load.__getitem__)
            owner = owners[name]
            if load[owner] - load[idlest] > 1 and load[owner] == max(map(load.__getitem__, able[name])):
                load[owner] -= 1
                load[idlest] += 1
                owners[name] = idlest
                moved = True
    return owners

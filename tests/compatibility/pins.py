"""What each release published and stored, and a calibrator's keys as they are today.

`VERSION.json.gz` holds, for each history, its settings, its entries and some checkpoints. A checkpoint has the number
of entries read, the public keys and the stored keys. Bytes are kept as Latin-1 text. The files never change.
"""

import gzip
import json
from functools import cache
from pathlib import Path

import redis

from tests.compatibility.comparing import differences, with_relabelled_as_duplicates
from tests.support.servers import until

VERSIONS = "0.1", "0.2"


@cache
def pins(version="0.1"):
    file = Path(__file__).with_name(f"{version}.json.gz")
    return json.loads(gzip.decompress(file.read_bytes()))


def has_one_measure(version, history):
    """Whether today's worker takes the same events. It rejects predictions whose form differs from the first's."""
    entries = pins(version)[history]["entries"]
    return len({form for _, fields in entries for form in ("y_pred", "y_lower", "probs") if form in fields}) <= 1


def connect(server, db=0):
    """A client whose text is Latin-1, so that any bytes survive it."""
    client = redis.Redis("127.0.0.1", server.port, db, decode_responses=True, encoding="latin-1", protocol=2)
    packer = redis.connection.PythonRespSerializer(6000, client.get_encoder().encode)
    client.connection_pool.connection_kwargs["command_packer"] = packer  # as hiredis's would send UTF-8
    return client


class Keyspace:
    """One calibrator's keys, through a client from `connect`, to be compared with those of this `version`."""

    def __init__(self, client, name, settings, version="0.1"):
        self.client, self.name, self.base = client, name, f"cpstream:{{{name}}}:"
        self.settings = settings
        self.version = version
        self._streams = ["rejected"] if version == "0.1" else ["rejected", "changes"]
        self.stream = settings.get("stream", self.base + "events")

    def add(self, entries):
        pipeline = self.client.pipeline(transaction=False)
        for id_, fields in entries:
            pipeline.xadd(self.stream, fields, id=id_)
        pipeline.execute()

    def wait_for(self, last_id, explain=lambda: ""):
        until(lambda: self.client.hget(self.base + "current", "last_id") == last_id, 120, explain=explain)

    def public(self):
        """The hashes, the sorted sets and the streams that the version writes, by the last part of each key."""
        pipeline, keys = self.client.pipeline(transaction=False), []
        for key in sorted(key.removeprefix(self.base) for key in self.client.keys(self.base + "*")):
            if key.partition(":")[0] in ("current", "model"):
                pipeline.hgetall(self.base + key)
            elif key.partition(":")[0] == "scores":
                pipeline.zrange(self.base + key, 0, -1, withscores=True)
            else:
                continue
            keys.append(key)
        streams = {key: [fields for _, fields in self.client.xrange(self.base + key)] for key in self._streams}
        return dict(zip(keys, pipeline.execute(), strict=True)) | streams

    def restore(self, entries, checkpoint):
        """Put every key back as the release left it, but for each hash's `n`, which shows that it is written anew."""
        self.add(entries[: checkpoint["read"]])
        pipeline = self.client.pipeline(transaction=False)
        pipeline.xtrim(self.stream, minid=checkpoint["stored"]["oldest_entry"], approximate=False)
        for key, value in (checkpoint["stored"]["hashes"] | checkpoint["public"]).items():
            if key in self._streams:
                for fields in value:
                    pipeline.xadd(self.base + key, fields)
            elif key.startswith("scores"):
                pipeline.zadd(self.base + key, dict(value))
            elif key.startswith(("current", "model")):
                pipeline.hset(self.base + key, mapping=value | {"n": -1})
            elif value:
                pipeline.hset(self.base + key, mapping=value)
        pipeline.sadd("cpstream:calibrators", self.name)
        pipeline.execute()

    def differences(self, released):
        """Where the public keys differ from the release's, as {(key, field): (released, now)}. Fields may be added."""
        return differences(
            self.version, self.settings, released, with_relabelled_as_duplicates(self.public(), released)
        )

    def settled(self, released, seconds=10):
        """`differences`, once there are none or time is up. Groups' hashes may follow the pooled one by some turns."""
        try:
            until(lambda: not self.differences(released), seconds, pause=0.1)
        except AssertionError:
            return self.differences(released)
        return {}

"""Calls Swift's ring code. The argument names a function; its request and its answer are JSON."""

import copy
import json
import sys
import tempfile
import time
from pathlib import Path

from swift.common import utils
from swift.common.ring import Ring, RingBuilder

KEYS = ("region", "zone", "ip", "port", "device", "weight", "meta")
# In percentage points of balance or dispersion.
GAIN = 1


def identity(device):
    return device["ip"], device["port"], device["device"]


def holders(builder):
    return [
        {device["id"] for device in builder.get_part_devices(part)}
        for part in range(builder.parts)
    ]


def figures(builder, moved, rounds):
    return {
        "balance": builder.get_balance(),
        "dispersion": builder.dispersion,
        "moved": moved,
        "rounds": rounds,
    }


def set_devices(builder, devices):
    wanted = {identity(device): device for device in devices}
    for known in filter(None, builder.devs):
        device = wanted.pop(identity(known), None)
        if device is None:
            builder.remove_dev(known["id"])
        elif device["weight"] != known["weight"]:
            builder.set_dev_weight(known["id"], device["weight"])
    for device in wanted.values():
        builder.add_dev(
            dict(device, replication_ip=device["ip"], replication_port=device["port"])
        )


def settle(builder, devices, most_rounds):
    """Rebalances until a round gains less than Swift's command would save."""
    builder = copy.deepcopy(builder)
    set_devices(builder, devices)
    result = figures(builder, 0, 0)
    for seed in range(most_rounds):
        before, forced = holders(builder), builder.devs_changed
        builder.pretend_min_part_hours_passed()
        builder.rebalance(seed=seed)
        moved = sum(
            len(new - old) for old, new in zip(before, holders(builder), strict=True)
        )
        after = figures(
            builder, result["moved"] + moved, result["rounds"] + (moved > 0)
        )
        draining = any(
            device["parts"] and not device["weight"]
            for device in filter(None, builder.devs)
        )
        if not (
            forced
            or draining
            or any(result[it] - after[it] >= GAIN for it in ("balance", "dispersion"))
        ):
            break
        result = after
    return result


def build(request):
    builder = RingBuilder(request["power"], request["replicas"], 1)
    set_devices(builder, request["devices"])
    start = time.process_time()
    builder.rebalance(seed=0)
    seconds = time.process_time() - start
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "object.ring.gz")
        builder.get_ring().save(str(path))
        ring = list(path.read_bytes())
    changes = [
        settle(builder, devices, request["rounds"]) for devices in request["changes"]
    ]
    return {
        "ring": ring,
        "seconds": seconds,
        "figures": figures(builder, 0, 0),
        "changes": changes,
    }


def load(request):
    """The devices of each partition, as a server finds them."""
    # Without these, Swift looks for its configuration file.
    utils.HASH_PATH_PREFIX = utils.HASH_PATH_SUFFIX = b"test"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "object.ring.gz").write_bytes(bytes(request))
        ring = Ring(folder, ring_name="object")
        nodes = [ring.get_part_nodes(part) for part in range(ring.partition_count)]
    for node in (node for part in nodes for node in part):
        assert (node["replication_ip"], node["replication_port"]) == (
            node["ip"],
            node["port"],
        ), node
    return [[{key: node[key] for key in KEYS} for node in part] for part in nodes]


json.dump({"build": build, "load": load}[sys.argv[1]](json.load(sys.stdin)), sys.stdout)

"""Prints each ring of an archive whose builder has the same devices in the same seats."""

import sys
import tarfile
import tempfile

from swift.common.ring import RingBuilder, RingData

with tempfile.TemporaryDirectory() as folder, tarfile.open(sys.argv[1]) as archive:
    archive.extractall(folder)
    for kind in "account", "container", "object":
        built = RingBuilder.load(f"{folder}/{kind}.builder").get_ring()
        published = RingData.load(f"{folder}/{kind}.ring.gz")
        assert built._replica2part2dev_id == published._replica2part2dev_id
        assert [it["ip"] for it in built.devs] == [it["ip"] for it in published.devs]
        print(kind)

"""Runs Swift's own programs on a loopback address, with their files in a folder.

Usage: servers.py FOLDER disk IP     one disk with its three servers, and the rings in FOLDER
       servers.py FOLDER proxy ARGUMENT...
       servers.py FOLDER update | expire    one pass of the container updater or of the expirer
"""

import os
import sys
from pathlib import Path

from swift.common import utils

folder, role = Path(sys.argv[1]), sys.argv[2]
del sys.argv[1:3]
utils.set_swift_dir(str(folder))
PORTS = {"account": 16202, "container": 16201, "object": 16200}


def write_ring(kind, ip):
    from swift.common.ring import RingBuilder

    builder = RingBuilder(2, 1, 1)
    place = {"region": 1, "zone": 1, "ip": ip, "port": PORTS[kind]}
    replication = {"replication_ip": ip, "replication_port": PORTS[kind]}
    builder.add_dev(place | replication | {"device": "pv", "weight": 1})
    builder.rebalance()
    builder.get_ring().save(str(folder / f"{kind}.ring.gz"))


def write_config(name, ip, pipeline, rest):
    (folder / f"{name}.conf").write_text(f"""
[DEFAULT]
bind_ip = {ip}
log_udp_host = {ip}
log_level = WARNING
user = nobody
workers = 0
swift_dir = {folder}
devices = {folder}/disks
recon_cache_path = {folder}
mount_check = false
fallocate_reserve = 0
{rest}
[pipeline:main]
pipeline = {pipeline}
""")


def disk(ip):
    from swift.common.wsgi import run_wsgi

    (folder / "disks/pv").mkdir(parents=True)
    proxy = "[app:proxy-server]\nuse = egg:swift#proxy\n[object-expirer]"
    errors = "[filter:catch_errors]\nuse = egg:swift#catch_errors"
    write_config("expirer", ip, "catch_errors proxy-server", f"{proxy}\n{errors}")
    for kind, port in PORTS.items():
        write_ring(kind, ip)
        app = f"bind_port = {port}\n[app:{kind}-server]\nuse = egg:swift#{kind}"
        write_config(kind, ip, f"{kind}-server", f"{app}\n[{kind}-updater]")
    for kind in PORTS:
        if os.fork() == 0:
            run_wsgi(str(folder / f"{kind}.conf"), f"{kind}-server", verbose=True)
    os.wait()


if role == "disk":
    disk(sys.argv[1])
elif role == "proxy":
    from swift.proxy.server import main

    main()
elif role == "update":
    from swift.container.updater import ContainerUpdater

    config = utils.readconf(str(folder / "container.conf"), "container-updater")
    ContainerUpdater(config).run_once()
else:
    from swift.obj.expirer import ObjectExpirer

    config = utils.readconf(str(folder / "expirer.conf"), "object-expirer")
    ObjectExpirer(config).run_once()

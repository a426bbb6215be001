"""Takes a clone, an OCI container and a VM through their lives, once with each login."""

import io
import sys

from proxmoxer import AuthenticationError, ProxmoxAPI, ResourceException
from proxmoxer.tools import Tasks


def finish(pve, upid):
    status = Tasks.blocking_status(pve, upid, timeout=60, polling_interval=0.05)
    assert status["exitstatus"] == "OK", status


def refusal(kind, action):
    try:
        action()
    except kind as error:
        return str(error)
    raise AssertionError("the call was not refused")


def run_and_destroy(pve, vmid):
    container = pve.nodes("pve1").lxc(vmid)
    digest = container.config.get()["digest"]
    container.config.put(cores=2, description="a=b; c", digest=digest)
    assert container.config.get()["description"] == "a=b; c\n"
    finish(pve, container.resize.put(disk="rootfs", size="9G"))
    finish(pve, container.status.start.post())
    status = container.status.current.get()
    assert (status["status"], status["cpus"]) == ("running", 2), status
    assert container.interfaces.get()[1]["inet"].startswith("10.")
    assert "container is running" in refusal(ResourceException, container.delete)
    finish(pve, container.status.shutdown.post(timeout=5))
    finish(pve, container.delete())
    assert "does not exist" in refusal(ResourceException, container.config.get)


def move_and_restore(pve, name):
    here, there = pve.nodes("pve1"), pve.nodes("pve2")
    image = io.BytesIO(b"seed")
    image.name = f"{name}.iso"
    finish(pve, there.storage("local").upload.post(content="iso", filename=image))
    finish(pve, here.qemu.post(vmid=200, scsi0="local-lvm:1"))
    finish(pve, here.qemu(200).migrate.post(target="pve2"))
    finish(pve, there.vzdump.post(vmid=200, storage="local"))
    backup = there.storage("local").content.get(vmid=200)[-1]
    finish(pve, there.qemu.post(vmid=201, archive=backup["volid"], unique=1))
    pve.cluster.ha.resources.post(sid="vm:201", state="ignored")
    for vmid in (200, 201):
        finish(pve, there.qemu(vmid).delete(purge=1))
    assert pve.cluster.ha.resources.get() == []


def drive(pve, name):
    assert pve.version.get()["release"] == "9.1"
    node = pve.nodes("pve1")
    [template] = node.lxc.get()
    vmid = pve.cluster.nextid.get()
    clone = node.lxc(template["vmid"]).clone
    finish(pve, clone.post(newid=vmid, hostname=name, full=1))
    run_and_destroy(pve, vmid)

    pull = node.storage("local")("oci-registry-pull")
    finish(pve, pull.post(reference="nginx:alpine", filename=name))
    upid = node.lxc.post(
        vmid=vmid,
        ostemplate=f"local:vztmpl/{name}.tar",
        rootfs="local-lvm:2",
        net0="name=eth0,bridge=vmbr0,ip=dhcp",
    )
    finish(pve, upid)
    run_and_destroy(pve, vmid)
    move_and_restore(pve, name)


def main(address, ca_file, user, password, token_id, secret):
    def connect(**login):
        return ProxmoxAPI(address, verify_ssl=ca_file, timeout=60, **login)

    refusal(AuthenticationError, lambda: connect(user=user, password="wrong"))
    drive(connect(user=user, password=password), "by-ticket")
    owner, token_name = token_id.split("!")
    drive(connect(user=owner, token_name=token_name, token_value=secret), "by-token")


main(*sys.argv[1:])

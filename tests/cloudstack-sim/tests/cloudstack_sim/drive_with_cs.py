"""Acts as another account, in its project, through the whole life of an entry."""

import sys

from cs import CloudStack, CloudStackApiException

url, method, api_key, secret_key = sys.argv[1:]


def connect(key, secret):
    return CloudStack(
        url,
        key,
        secret,
        method=method,
        poll_interval=0.05,
        job_timeout=60,
        dangerous_no_tls_verify=True,
    )


def error_code(call, **params):
    try:
        call(**params)
    except CloudStackApiException as failure:
        return failure.error["errorcode"]
    return None


admin = connect(api_key, secret_key)
assert admin.listCapabilities()["capability"]["kubernetesserviceenabled"]
[domain] = admin.listDomains(listall=True, name="sales", level=1)["domain"]
[user] = admin.listUsers(domainid=domain["id"], account="team")["user"]
keys = admin.getUserKeys(id=user["id"])["userkeys"]

team = connect(keys["apikey"], keys["secretkey"])
[zone] = team.listZones()["zone"]
[project] = team.listProjects(name="shop")["project"]
vms = team.listVirtualMachines(projectid=project["id"], pagesize=2, fetch_list=True)
assert [vm["name"] for vm in vms] == ["one", "two", "three"]
one, two, three = (vm["id"] for vm in vms)


def create(name):
    result = team.createKubernetesCluster(
        name=name,
        clustertype="ExternalManaged",
        zoneid=zone["id"],
        projectid=project["id"],
        fetch_result=True,
    )
    return result["kubernetescluster"]["id"]


kept, doomed = create("kept - a*b+c/d&e=f é"), create("doomed")
add = team.addVirtualMachinesToKubernetesCluster
add(id=kept, virtualmachineids=[one], iscontrolnode=True)
add(id=kept, virtualmachineids=[two, three])
add(id=doomed, virtualmachineids=[three])
team.removeVirtualMachinesFromKubernetesCluster(id=kept, virtualmachineids=[three])

assert team.deleteKubernetesCluster(id=doomed, fetch_result=True) == {"success": True}
assert team.listKubernetesClusters(id=doomed, projectid=project["id"]) == {}

assert error_code(add, id=doomed, virtualmachineids=[one]) == 530
assert error_code(team.listDomains) == 432
assert error_code(connect(api_key, "wrong").listZones) == 401

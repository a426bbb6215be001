"""Uses a store through python-swiftclient and boto3.

Usage: client.py URL KEY COMMAND [ARGUMENT...], as the user admin:admin or as Keystone's user swift
"""

import hashlib
import os
import random
import sys
import time

import boto3
import botocore.config
from keystoneauth1 import identity, session
from swiftclient import ClientException, Connection

url, key, command, *arguments = sys.argv[1:]
authority = os.environ.get("AUTHORITY")


def swift(retries=5):
    return Connection(
        f"{url}/auth/v1.0",
        "admin:admin",
        key,
        retries=retries,
        timeout=60,
        cacert=authority,
    )


def s3(access="admin:admin", secret=key):
    return boto3.client(
        "s3",
        endpoint_url=url,
        aws_access_key_id=access,
        aws_secret_access_key=secret,
        region_name="us-east-1",
        verify=authority,
        config=botocore.config.Config(s3={"addressing_style": "path"}),
    )


def content(number):
    return random.Random(number).randbytes(1 + number * 97 % 20000)


def check(number, body):
    expected = hashlib.sha256(content(number)).hexdigest()
    assert hashlib.sha256(body).hexdigest() == expected, f"object {number} has changed"


def put(count):
    """Each API stores every other object."""
    one, other = swift(), s3()
    one.put_container("data")
    for number in range(int(count)):
        if number % 2:
            one.put_object("data", str(number), content(number))
        else:
            other.put_object(Bucket="data", Key=str(number), Body=content(number))


def get(count):
    one, other = swift(), s3()
    for number in range(int(count)):
        check(number, one.get_object("data", str(number))[1])
        check(number, other.get_object(Bucket="data", Key=str(number))["Body"].read())
    listed = one.get_container("data", full_listing=True)[1]
    assert len(listed) == int(count), f"{len(listed)} objects are listed"


def watch(count, stop_file):
    """Reads until the file exists. No request is repeated, so one failure ends it."""
    client, reads = swift(retries=0), 0
    while reads < int(count) or not os.path.exists(stop_file):
        number = reads % int(count)
        check(number, client.get_object("data", str(number))[1])
        reads += 1
        time.sleep(0.1)
    print(reads)


def oversize():
    """Sends nearly all the metadata that Swift allows, which is more than ext4 can keep."""
    headers = {f"X-Object-Meta-{number:02}": "v" * 248 for number in range(16)}
    client = swift(retries=0)
    client.put_container("other")
    try:
        client.put_object("other", "large", b"", headers=headers)
        print("stored")
    except ClientException as error:
        print("refused with", error.http_status)
    check(0, client.get_object("data", "0")[1])


def keystone(address, password):
    """Stores with a token and reads with an EC2 credential. A made-up token gets nothing."""
    domains = {"user_domain_id": "default", "project_domain_id": "default"}
    user = {"username": "swift", "password": password, "project_name": "service"}
    login = session.Session(auth=identity.Password(f"{address}/v3", **user, **domains))
    project = login.get_project_id()

    def holding(token):
        account = f"{url}/v1/AUTH_{project}"
        return Connection(
            preauthurl=account, preauthtoken=token, retries=0, cacert=authority
        )

    client = holding(login.get_token())
    client.put_container("data")
    client.put_object("data", "7", content(7))
    path = f"{address}/v3/users/{login.get_user_id()}/credentials/OS-EC2"
    pair = login.post(path, json={"tenant_id": project}).json()["credential"]
    check(
        7,
        s3(pair["access"], pair["secret"])
        .get_object(Bucket="data", Key="7")["Body"]
        .read(),
    )
    try:
        holding("made-up").get_object("data", "7")
    except ClientException as error:
        print(error.http_status)


commands = {it.__name__: it for it in (put, get, watch, oversize, keystone)}
commands[command](*arguments)

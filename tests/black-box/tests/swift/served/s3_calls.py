"""Makes S3 calls through boto3, as the user in the environment.

Usage: s3_calls.py table FILE.md     checks each call in the page's table against what the store does
       s3_calls.py upload BUCKET...  stores the object "film" as a multipart upload
"""

import contextlib
import datetime
import http.client
import os
import re
import sys
from pathlib import Path
from urllib.parse import urlsplit

import boto3
import botocore.config
from botocore.exceptions import ClientError

s3 = boto3.client("s3", config=botocore.config.Config(retries={"max_attempts": 0}))
BUCKET = {"Bucket": "calls"}
EMPTY = {"Bucket": "empty"}
KEY = BUCKET | {"Key": "key"}


def read(key, **arguments):
    return s3.get_object(**BUCKET, Key=key, **arguments)["Body"].read()


def multipart(bucket, key, number=1):
    place = {"Bucket": bucket, "Key": key}
    place["UploadId"] = s3.create_multipart_upload(**place)["UploadId"]
    etag = s3.upload_part(**place, PartNumber=number, Body=b"a part")["ETag"]
    assert s3.list_parts(**place)["Parts"][0]["PartNumber"] == number
    parts = [{"PartNumber": number, "ETag": etag}]
    s3.complete_multipart_upload(**place, MultipartUpload={"Parts": parts})


def enable_versions(bucket):
    enabled = {"Status": "Enabled"}
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration=enabled)


def buckets():
    s3.create_bucket(Bucket="brief")
    s3.head_bucket(Bucket="brief")
    assert "brief" in [it["Name"] for it in s3.list_buckets()["Buckets"]]
    s3.delete_bucket(Bucket="brief")


def objects():
    for name in "abc":
        s3.put_object(**BUCKET, Key=f"dir/{name}", Body=b"text", Metadata={"m": name})
    assert s3.head_object(**BUCKET, Key="dir/a")["Metadata"] == {"m": "a"}
    assert read("dir/a", Range="bytes=1-2") == b"ex"
    s3.delete_object(**BUCKET, Key="dir/a")
    s3.delete_objects(**BUCKET, Delete={"Objects": [{"Key": "dir/b"}]})
    listed = s3.list_objects_v2(**BUCKET, Prefix="dir/", Delimiter="", StartAfter="")
    assert [it["Key"] for it in listed["Contents"]] == ["dir/c"]


def multipart_uploads():
    multipart("calls", "large", 10_000)
    assert read("large") == b"a part"
    place = BUCKET | {"Key": "aborted"}
    upload = s3.create_multipart_upload(**place)["UploadId"]
    assert len(s3.list_multipart_uploads(**BUCKET)["Uploads"]) == 1
    s3.abort_multipart_upload(**place, UploadId=upload)


def copies():
    multipart("calls", "source")
    source = {"CopySource": "calls/source"}
    source["CopySourceIfMatch"] = s3.head_object(**BUCKET, Key="source")["ETag"]
    s3.copy_object(**BUCKET, Key="copy", **source)
    listed = s3.list_objects_v2(**BUCKET, Prefix="copy")["Contents"][0]
    s3.head_object(**BUCKET, Key="copy", IfMatch=listed["ETag"])
    with contextlib.suppress(ClientError):
        s3.copy_object(**KEY, CopySource="calls/source", CopySourceIfMatch="another")
    place = BUCKET | {"Key": "in-parts"}
    place["UploadId"] = s3.create_multipart_upload(**place)["UploadId"]
    copied = s3.upload_part_copy(**place, PartNumber=1, **source)
    parts = [{"PartNumber": 1, "ETag": copied["CopyPartResult"]["ETag"]}]
    s3.complete_multipart_upload(**place, MultipartUpload={"Parts": parts})
    s3.delete_object(**BUCKET, Key="source")
    assert read("copy") == read("in-parts") == b"a part"


def versions():
    place = {"Bucket": "history", "Key": "key"}
    s3.create_bucket(Bucket="history")
    enable_versions("history")
    first = s3.put_object(**place, Body=b"first")["VersionId"]
    s3.delete_object(**place)
    assert len(s3.list_object_versions(Bucket="history")["DeleteMarkers"]) == 1
    assert s3.get_object(**place, VersionId=first)["Body"].read() == b"first"


def checksums():
    """The values are those of the text 123456789."""
    known = {"CRC32": "y/Q5Jg==", "CRC32C": "4waSgw==", "CRC64NVME": "rosUhgp5mIg="}
    for name, value in known.items():
        arguments = BUCKET | {"Key": "checked", f"Checksum{name}": value}
        s3.put_object(**arguments, Body=b"123456789")
        with contextlib.suppress(ClientError):
            s3.put_object(**arguments, Body=b"corrupted")
        assert read("checked") == b"123456789"


def fetch(url):
    """The host name is only a header, so it need not resolve."""
    parts = urlsplit(url)
    server = http.client.HTTPConnection(urlsplit(os.environ["AWS_ENDPOINT_URL"]).netloc)
    server.request("GET", f"{parts.path}?{parts.query}", headers={"Host": parts.netloc})
    return server.getresponse().read()


def presigned():
    assert fetch(s3.generate_presigned_url("get_object", KEY)) == b"intact"


def virtual_host():
    style = {"addressing_style": "virtual"}
    config = botocore.config.Config(s3=style, signature_version="s3v4")
    signer = boto3.client("s3", endpoint_url="http://s3.example.com", config=config)
    url = signer.generate_presigned_url("get_object", KEY)
    assert urlsplit(url).netloc == "calls.s3.example.com"
    assert fetch(url) == b"intact"


RULE = {"Status": "Enabled", "Filter": {}, "Expiration": {"Days": 1}}
LATER = datetime.datetime(2100, 1, 1, tzinfo=datetime.UTC)
CORS = {"CORSRules": [{"AllowedMethods": ["GET"], "AllowedOrigins": ["*"]}]}
# By the row's first cell: the calls that must all work, or must each be refused.
ROWS = {
    "Buckets": [buckets],
    "Objects": [objects],
    "Multipart uploads": [multipart_uploads],
    "Copies": [copies],
    "Versions": [versions],
    "Checksums": [checksums],
    "Presigned URLs": [presigned],
    "Virtual-host addressing": [virtual_host],
    "Lifecycle rules": [
        lambda: s3.put_bucket_lifecycle_configuration(
            **EMPTY, LifecycleConfiguration={"Rules": [RULE]}
        ),
        lambda: s3.get_bucket_lifecycle_configuration(**EMPTY),
        lambda: s3.delete_bucket_lifecycle(**EMPTY),
    ],
    "Bucket policies and object ACLs": [
        lambda: s3.put_bucket_policy(**EMPTY, Policy="{}"),
        lambda: s3.put_object_acl(**KEY, ACL="public-read"),
        lambda: s3.delete_public_access_block(**EMPTY),
    ],
    "Object lock": [
        lambda: s3.put_object_legal_hold(**KEY, LegalHold={"Status": "ON"}),
        lambda: s3.put_object_retention(**KEY, Retention={"Mode": "GOVERNANCE"}),
        lambda: s3.put_object(
            **KEY, ObjectLockMode="COMPLIANCE", ObjectLockRetainUntilDate=LATER
        ),
        lambda: s3.create_bucket(Bucket="locked", ObjectLockEnabledForBucket=True),
    ],
    "Conditional writes": [
        lambda: s3.put_object(**KEY, IfNoneMatch="*"),
        lambda: s3.delete_object(**KEY, IfMatch="another"),
    ],
    "Tags": [
        lambda: s3.put_object_tagging(**KEY, Tagging={"TagSet": []}),
        lambda: s3.put_object(**KEY, Tagging="a=b"),
    ],
    "Encryption by request": [
        lambda: s3.put_object(
            **KEY, SSECustomerAlgorithm="AES256", SSECustomerKey="k" * 32
        ),
        lambda: s3.put_object(**KEY, ServerSideEncryption="aws:kms"),
        lambda: s3.delete_bucket_encryption(**EMPTY),
    ],
    "CORS, websites, notifications and replication": [
        lambda: s3.put_bucket_cors(**EMPTY, CORSConfiguration=CORS),
        lambda: s3.delete_bucket_website(**EMPTY),
        lambda: s3.get_bucket_notification_configuration(**EMPTY),
        lambda: s3.delete_bucket_replication(**EMPTY),
    ],
    "Object attributes": [
        lambda: s3.get_object_attributes(**KEY, ObjectAttributes=["ETag"]),
    ],
}


def table(page):
    rows = dict(re.findall(r"(?m)^\| ([^|]+) \| (Yes|No) \|", Path(page).read_text()))
    assert rows.keys() == ROWS.keys(), rows.keys() ^ ROWS.keys()
    s3.create_bucket(**BUCKET)
    s3.create_bucket(**EMPTY)
    s3.put_object(**KEY, Body=b"intact")
    for row, calls in ROWS.items():
        for number, call in enumerate(calls):
            try:
                call()
                assert rows[row] == "Yes", f"{row}: call {number} is accepted"
            except ClientError as error:
                is_refusal = error.response["Error"]["Code"] == "NotImplemented"
                assert is_refusal and rows[row] == "No", f"{row}: {error}"
    s3.head_bucket(**EMPTY)
    assert read("key") == b"intact"


def upload(*names):
    for bucket in names:
        with contextlib.suppress(s3.exceptions.BucketAlreadyOwnedByYou):
            s3.create_bucket(Bucket=bucket)
        if bucket == "versioned":
            enable_versions(bucket)
        multipart(bucket, "film")


{"table": table, "upload": upload}[sys.argv[1]](*sys.argv[2:])

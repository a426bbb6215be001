"""Refuses the calls of S3 that Swift would take for others, and lets a multipart object be copied on a condition.

Swift ignores what it does not know. DeleteBucketLifecycle would delete the bucket, PutObjectRetention would
overwrite the object, and an upload with the customer's own key would be stored without it.
"""
# mypy: disable-error-code="import-not-found, import-untyped"

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl

from swift.common.middleware.s3api import s3api
from swift.common.middleware.s3api.s3response import S3NotImplemented
from swift.common.request_helpers import update_etag_is_at_header
from swift.common.swob import Request

from .wsgi import S3_ETAG, App, Conf, Env, Filter, Inner

# S3 names a call by a parameter without a value. Swift answers or refuses these by itself.
KNOWN_CALLS = {
    *("acl", "cors", "delete", "location", "logging", "notification", "object-lock"),
    *("policy", "requestPayment", "restore", "tagging", "torrent", "uploads"),
    *("versioning", "versions", "website"),
}
# These begin the names of ordinary parameters, which may be empty.
PARAMETERS = (
    *("continuation-token", "delimiter", "encoding-type", "fetch-owner", "key-marker"),
    *("marker", "max-", "part", "prefix", "response-", "start-after", "upload"),
    *("version", "x-", "X-", "AWSAccessKeyId", "Expires", "Signature"),
)
IGNORED_HEADERS = (
    "x-amz-object-lock-mode",
    "x-amz-object-lock-legal-hold",
    "x-amz-bucket-object-lock-enabled",
    "x-amz-server-side-encryption-customer-key",
    "x-amz-write-offset-bytes",
)


class KnownCalls:
    def __init__(self, app: App) -> None:
        self.app = app

    def __call__(self, env: Env, start_response: Callable[..., Any]) -> Any:
        query = dict(parse_qsl(env.get("QUERY_STRING", ""), keep_blank_values=True))
        is_signed = env.get("HTTP_AUTHORIZATION", "").startswith("AWS")
        is_presigned = "X-Amz-Credential" in query or "AWSAccessKeyId" in query
        if (is_signed or is_presigned) and (problem := unknown_part(env, query)):
            return S3NotImplemented(problem)(env, start_response)
        return self.app(env, start_response)


class CopyConditions(Inner):
    """Swift compares a copy's If-Match with an ETag that S3 never shows. The AWS CLI sends one with each large copy."""

    def __call__(self, env: Env, start_response: Callable[..., Any]) -> Any:
        if "HTTP_X_COPY_FROM" in env and env["REQUEST_METHOD"] == "HEAD":
            update_etag_is_at_header(Request(env), S3_ETAG)
            for key in ("HTTP_IF_MATCH", "HTTP_IF_NONE_MATCH"):
                if key in env:
                    # S3 shows a large object of the Swift API with this suffix.
                    env[key] += ", " + env[key].replace("-N", "")
        return self.app(env, start_response)


def unknown_part(env: Env, query: dict[str, str]) -> str | None:
    for name, value in query.items():
        if not value and name not in KNOWN_CALLS and not name.startswith(PARAMETERS):
            return f"The subresource {name[:40]!a} is not supported."
    for header in IGNORED_HEADERS:
        value = env.get("HTTP_" + header.upper().replace("-", "_"), "")
        if value.lower() not in ("", "false", "off"):
            return f"The header {header} is not supported."
    if env["REQUEST_METHOD"] == "DELETE" and "HTTP_IF_MATCH" in env:
        return "Conditional deletions are not supported."
    return None


def factory(defaults: Conf, **options: str) -> Filter:
    stock: Filter = s3api.filter_factory(defaults, **options)
    return lambda app: KnownCalls(stock(CopyConditions(app)))

"""The quotas of namespaces, which no request can change, and those of their buckets.

Swift's own quota on a container does not see the parts of multipart uploads, which are in another.
"""
# mypy: disable-error-code="import-not-found, import-untyped"

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from swift.common.middleware import account_quotas
from swift.common.swob import HTTPRequestEntityTooLarge, Request
from swift.proxy.controllers.base import get_account_info, get_container_info

from .access import AccessFile, namespace_of
from .wsgi import SEGMENTS, App, Conf, Env, Filter, Inner, path_parts


class Quotas(Inner):
    def __init__(self, app: App, conf: Conf) -> None:
        super().__init__(app)
        self.file = AccessFile(conf)

    def __call__(self, env: Env, start_response: Callable[..., Any]) -> Any:
        req = Request(env)
        account, container, name = path_parts(req.path_info)
        namespace = namespace_of(account)
        if req.method == "PUT" and container and name and namespace:
            size = req.content_length or 0
            if self.overfills_account(env, namespace, size):
                refuse(env, "Upload exceeds the namespace's quota.")
            elif self.overfills_bucket(env, account, container, size):
                refuse(env, "Upload exceeds the bucket's quota.")
        return self.app(env, start_response)

    def overfills_account(self, env: Env, namespace: str, size: int) -> bool:
        quotas = self.file.current().quotas
        quota = quotas.get(namespace, quotas.get("*"))
        if quota is None:
            return False
        return int(get_account_info(env, self.app)["bytes"]) + size > quota

    def overfills_bucket(self, env: Env, account: str, name: str, size: int) -> bool:
        def info(container: str) -> Any:
            path = f"/v1/{account}/{container}"
            return get_container_info({**env, "PATH_INFO": path}, self.app)

        name = name.removesuffix(SEGMENTS) or name
        bucket = info(name)
        quota = bucket["meta"].get("quota-bytes", "")
        if not quota.isdecimal():
            return False
        return int(bucket["bytes"] + info(name + SEGMENTS)["bytes"]) + size > int(quota)


def refuse(env: Env, why: str) -> None:
    """Takes the place of a successful authorization, so that a stranger learns nothing."""
    authorize = env.get("swift.authorize", lambda _: None)
    refusal = HTTPRequestEntityTooLarge(body=why)
    env["swift.authorize"] = lambda req: authorize(req) or refusal


def factory(defaults: Conf, **options: str) -> Filter:
    stock: Filter = account_quotas.filter_factory(defaults, **options)
    return lambda app: stock(Quotas(app, defaults | options))

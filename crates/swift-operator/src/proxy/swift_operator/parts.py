"""Lets the parts of an S3 multipart object expire when the object is overwritten. Swift would keep them for good.

Through the Swift API, another object can be made of the same parts. So parts go only if this filter saw their upload
completed, and has never seen anything else refer to their container. All others are counted.
"""
# mypy: disable-error-code="import-not-found, import-untyped"

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

import eventlet
from swift.common.middleware import slo
from swift.common.swob import (
    HTTPServiceUnavailable,
    Request,
    str_to_wsgi,
    wsgi_quote,
    wsgi_to_str,
)
from swift.common.utils import drain_and_close
from swift.common.wsgi import make_pre_authed_request
from swift.proxy.controllers.base import get_container_info

from . import metrics
from .wsgi import S3_ETAG, SEGMENTS, App, Conf, Env, Filter, Inner, path_parts

UPLOAD_ID = "X-Object-Sysmeta-S3Api-Upload-Id"
# On an object: the upload whose parts it alone is made of.
OWNS_PARTS = "X-Object-Sysmeta-Owns-Parts"
# On a container of parts: something else may refer to them.
SHARED = "X-Container-Sysmeta-Parts-Shared"
OF_LARGE_OBJECTS = (
    S3_ETAG,
    UPLOAD_ID,
    OWNS_PARTS,
    slo.SYSMETA_SLO_ETAG,
    slo.SYSMETA_SLO_SIZE,
)


class Parts(Inner):
    def __init__(self, app: App, conf: Conf) -> None:
        super().__init__(app)
        # A download that has begun can still end.
        self.lifetime = conf.get("overwritten_part_lifetime", "3600")

    def __call__(self, env: Env, start_response: Callable[..., Any]) -> Any:
        req = Request(env)
        account, container, name = path_parts(req.path_info)
        if req.method not in ("PUT", "POST") or not container or not name:
            return self.app(env, start_response)

        if "X-Static-Large-Object" not in req.headers:
            # A whole copy is an ordinary object, and would otherwise have one ETag in listings and another itself.
            for header in OF_LARGE_OBJECTS:
                req.headers.pop(header, None)

        segments = f"/v1/{account}/{container}{SEGMENTS}"
        upload = req.headers.get(UPLOAD_ID)
        targets = targets_of(req, account)
        own_prefix = f"{segments}/{name}/{upload}/"
        is_completion = (
            "X-Static-Large-Object" in req.headers
            and env.get("swift.source") == "S3"
            and all(target.startswith(own_prefix) for target in targets)
        )
        if is_completion:
            req.headers[OWNS_PARTS] = upload
        elif refusal := self.mark_shared(req, targets):
            return refusal(env, start_response)

        old = self.overwritten(req, account, container)
        if old is None or (is_completion and old[UPLOAD_ID] == upload):
            return self.app(env, start_response)
        if is_completion and not self.send(env, "HEAD", own_prefix[:-1]).is_success:
            # A late repeat of a completion, whose own parts may be expiring by now.
            return HTTPServiceUnavailable(request=req)(env, start_response)

        def expire_on_success(status: str, *rest: Any) -> Any:
            if status.startswith("201"):
                eventlet.spawn_n(self.expire, dict(env), segments, name, old)
            return start_response(status, *rest)

        return self.app(env, expire_on_success)

    def mark_shared(self, req: Any, targets: list[str]) -> Any:
        """Returns a refusal if a mark cannot be made."""
        containers = {"/v1/{}/{}".format(*path_parts(it)) for it in targets}
        for container in (it for it in containers if it.endswith(SEGMENTS)):
            req.acl = self.info(req.environ, req.path_info)["write_acl"]
            if refusal := req.environ.get("swift.authorize", lambda _: None)(req):
                return refusal
            marked = self.send(req.environ, "POST", container, {SHARED: "true"})
            if not marked.is_success and marked.status_int != 404:
                return HTTPServiceUnavailable(request=req)
        return None

    def overwritten(self, req: Any, account: str, container: str) -> Any:
        """The headers of the multipart object that a request replaces, unless it stays as a version."""
        if req.method != "PUT" or container.endswith(SEGMENTS):
            return None
        bucket = self.info(req.environ, f"/v1/{account}/{container}")
        versions = {"versions-container", "versions-location"} & set(bucket["sysmeta"])
        if versions or bucket["versions"]:
            return None
        segments = self.info(req.environ, f"/v1/{account}/{container}{SEGMENTS}")
        if segments["status"] // 100 != 2:
            return None
        old = self.send(req.environ, "HEAD", req.path_info, query="symlink=get").headers
        return old if "X-Static-Large-Object" in old and UPLOAD_ID in old else None

    def expire(self, env: Env, segments: str, name: str, old: Any) -> None:
        env["swift.infocache"] = {}
        upload = old[UPLOAD_ID]
        prefix = wsgi_quote(f"{name}/{upload}/")
        query = f"format=json&delimiter=/&prefix={prefix}"
        listing = self.send(env, "GET", segments, {"X-Newest": "true"}, query)
        if not listing.is_success:
            metrics.count_leak(int(old.get(slo.SYSMETA_SLO_SIZE, 0)))
            return
        may_go = old.get(OWNS_PARTS) == upload and SHARED not in listing.headers
        expiry = {"X-Delete-After": self.lifetime}
        for part in (it for it in json.loads(listing.body) if "name" in it):
            path = f"{segments}/{str_to_wsgi(part['name'])}"
            if not may_go or not self.send(env, "POST", path, expiry).is_success:
                metrics.count_leak(part["bytes"])

    def info(self, env: Env, path: str) -> Any:
        return get_container_info({**env, "PATH_INFO": path}, self.app)

    def send(
        self,
        env: Env,
        method: str,
        path: str,
        headers: dict[str, str] | None = None,
        query: str = "",
    ) -> Any:
        url = f"{wsgi_quote(path)}?{query}"
        request = make_pre_authed_request(
            env, method, url, headers=headers, swift_source="PARTS"
        )
        response = request.get_response(self.app)
        if method != "GET" or not response.is_success:
            drain_and_close(response)
        return response


def targets_of(req: Any, account: str) -> list[str]:
    """The paths that a large object or a symlink is made of."""
    names = []
    if req.method == "PUT" and "X-Static-Large-Object" in req.headers:
        names = [it["name"] for it in json.loads(req.body) if "name" in it]
    for header in ("X-Object-Manifest", "X-Symlink-Target"):
        if header in req.headers:
            names.append(unquote(wsgi_to_str(req.headers[header])))
    if "X-Symlink-Target" in req.headers:
        account = req.headers.get("X-Symlink-Target-Account", account)
    return [f"/v1/{account}/{str_to_wsgi(name).lstrip('/')}" for name in names]


def factory(defaults: Conf, **options: str) -> Filter:
    stock: Filter = slo.filter_factory(defaults, **options)
    return lambda app: stock(Parts(app, defaults | options))

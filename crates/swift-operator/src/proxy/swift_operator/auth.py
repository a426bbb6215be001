"""TempAuth with users that can change at any time, and with the roles of SwiftUsers.

A token is stored nowhere. It is signed together with its user's key and groups, and so ends when they change.
"""
# mypy: disable-error-code="import-not-found, import-untyped"

from __future__ import annotations

import hmac
import math
import re
import time
from collections.abc import Callable
from typing import Any

from swift.common.middleware import tempauth
from swift.common.swob import HTTPAccepted
from swift.proxy.controllers.base import get_container_info

from .access import TENANT, Access, AccessFile, namespace_of
from .wsgi import SEGMENTS, App, Conf, Env, Filter, path_parts

TOKEN = re.compile(r"tk([0-9]{1,12})-((?:[0-9a-f]{2}){1,600})-([0-9a-f]{64})\Z")
# The user as which the operator works in a namespace's account.
OPERATOR = ".operator"
READING = ("GET", "HEAD")


class Auth(tempauth.TempAuth):  # type: ignore[misc]
    def __init__(self, app: App, conf: Conf) -> None:
        super().__init__(app, conf)
        self.https_hosts = conf.get("https_hosts", "").split()
        self.users_in_config: dict[str, dict[str, Any]] = self.users
        self.file = AccessFile(conf)
        self.load(self.file.current())

    def __call__(self, env: Env, start_response: Callable[..., Any]) -> Any:
        access = self.file.current()
        if access is not self.access or time.time() >= self.next_expiry:
            self.load(access)
        if self.came_by_https(env):
            env["wsgi.url_scheme"] = "https"
        return super().__call__(env, start_response)

    def load(self, access: Access) -> None:
        self.access = access
        self.next_expiry = math.inf
        users = {}
        for login, user in access.users.items():
            expires = user.get("expires", math.inf)
            if expires > time.time():
                self.next_expiry = min(self.next_expiry, expires)
                account = self.reseller_prefix + login.partition(":")[0]
                users[login] = {**user, "url": f"$HOST/v1/{account}"}
        self.users = users | self.users_in_config

    def came_by_https(self, env: Env) -> bool:
        """A client that forges these headers only sends itself to https."""
        scheme = env.get("HTTP_X_FORWARDED_PROTO", "").partition(",")[0]
        forwarded = env.get("HTTP_FORWARDED", "").partition(",")[0].replace('"', "")
        return (
            scheme.strip().lower() == "https"
            or "proto=https" in forwarded.lower()
            or env.get("HTTP_HOST", "").lower().removesuffix(":443") in self.https_hosts
        )

    def _create_new_token(
        self, _cache: Any, _account: str, login: str, _account_id: str
    ) -> tuple[str, int]:
        expires = int(time.time()) + self.token_life
        signature = self.signature(str(expires), login)
        token = f"{self.reseller_prefix}tk{expires}-{login.encode().hex()}-{signature}"
        return token, expires

    def signature(self, expires: str, login: str) -> str:
        user = self.users.get(login, {"key": "", "groups": []})
        groups = " ".join(user["groups"])
        return self.access.sign("token", expires, login, user["key"], groups).hex()

    def get_groups(self, env: Env, token: str) -> Any:
        if env.get("s3api.auth_details"):
            return super().get_groups(env, None)
        match = TOKEN.search(token)
        if not match:
            return None
        expires, encoded_login, signature = match.groups()
        login = bytes.fromhex(encoded_login).decode(errors="replace")
        is_genuine = hmac.compare_digest(signature, self.signature(expires, login))
        if not is_genuine or int(expires) < time.time():
            return None
        account, _, name = login.partition(":")
        if login in self.users:
            account_id = self.users[login]["url"].rpartition("/")[2]
            return self._get_user_groups(account, login, account_id)
        if name == OPERATOR and account.startswith(TENANT):
            return f"{account},{login},{self.reseller_prefix}{account}"
        return None

    def authorize(self, req: Any) -> Any:
        """Returns None to let a request pass, or else its answer."""
        refusal = super().authorize(req)
        if refusal is None or refusal.status_int != 403:
            return refusal
        account, container, name = path_parts(req.path_info)
        if namespace_of(account) is None:
            return refusal

        # The groups that give rights are `<account>:<its name>` and `<account>:.<its role>`.
        prefix = account.removeprefix(self.reseller_prefix) + ":"
        groups = req.remote_user.split(",")
        own = {it.removeprefix(prefix) for it in groups if it.startswith(prefix)}
        if req.method in READING and own & {".read-only", ".read-write"}:
            return None
        if not own or not container:
            return refusal
        if ".read-write" in own:
            return None

        bucket = container.removesuffix(SEGMENTS)
        grants = self.grants(req.environ, account, bucket, own)
        if req.method in READING:
            return None if grants else refusal
        if "write" not in grants:
            return refusal
        if name or (req.method == "PUT" and container != bucket):
            return None
        if req.method == "PUT" and req.environ.get("swift.source") == "S3":
            # rclone creates a bucket before each upload, and is content to hear that it exists.
            return HTTPAccepted(request=req)
        return refusal

    def grants(self, env: Env, account: str, bucket: str, names: set[str]) -> set[str]:
        """What a SwiftBucket gives these users. An ACL would not do, since CreateBucket erases it."""
        env = {**env, "PATH_INFO": f"/v1/{account}/{bucket}"}
        metadata = get_container_info(env, self.app)["meta"] if bucket else {}
        return {metadata[key] for it in names if (key := f"grant-{it}") in metadata}


def factory(defaults: Conf, **options: str) -> Filter:
    # Swift's own factory announces the filter in /info.
    tempauth.filter_factory(defaults, **options)
    return lambda app: Auth(app, defaults | options)

"""Encrypts and signs what the proxy keeps in memcached.

memcached has no login, and holds containers' ACLs, the keys of temporary URLs and, with Keystone, S3 secrets.
"""
# mypy: disable-error-code="import-not-found, import-untyped"

from __future__ import annotations

import base64
import json
import os
from time import time as now
from typing import Any

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from swift.common.middleware import memcache

from .access import AccessFile
from .wsgi import App, Conf, Filter

# Sets our entries apart from the storage daemons' plain ones.
PREFIX = "sealed/"
NONCE_BYTES = 12


class SealedCache:
    def __init__(self, cache: Any, file: AccessFile) -> None:
        self.cache = cache
        self.file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self.cache, name)

    def set(
        self, key: str, value: Any, serialize: bool = True, time: float = 0, **rest: Any
    ) -> None:
        if not serialize:
            # A counter of the rate limits, which memcached itself increments.
            self.cache.set(key, value, serialize=False, time=time, **rest)
            return
        if isinstance(value, bytes):
            value = value.decode()
        # With its own end inside, an old entry cannot be put back later.
        plain = json.dumps([now() + time if time else None, value]).encode()
        nonce = os.urandom(NONCE_BYTES)
        sealed = nonce + self.cipher(key).encrypt(nonce, plain, None)
        self.cache.set(PREFIX + key, base64.b64encode(sealed), time=time, **rest)

    def get(self, key: str, **rest: Any) -> Any:
        stored = self.cache.get(PREFIX + key, **rest)
        if not isinstance(stored, str):
            return None
        try:
            sealed = base64.b64decode(stored)
            nonce = sealed[:NONCE_BYTES]
            plain = self.cipher(key).decrypt(nonce, sealed[NONCE_BYTES:], None)
        except (InvalidTag, ValueError):
            return None
        expires, value = json.loads(plain)
        return value if expires is None or expires > now() else None

    def delete(self, key: str, **rest: Any) -> None:
        self.cache.delete(PREFIX + key, **rest)
        self.cache.delete(key, **rest)

    def cipher(self, key: str) -> Any:
        """Each entry has a key of its own, so none can stand in for another."""
        return AESGCM(self.file.current().sign("cache", key))


def factory(defaults: Conf, **options: str) -> Filter:
    def build(app: App) -> Any:
        stock = memcache.filter_factory(defaults, **options)(app)
        stock.memcache = SealedCache(stock.memcache, AccessFile(defaults | options))
        return stock

    return build

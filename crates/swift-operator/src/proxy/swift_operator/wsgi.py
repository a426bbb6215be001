"""What the filters share."""

from collections.abc import Callable
from typing import Any

Env = dict[str, Any]
Conf = dict[str, str]
App = Callable[[Env, Callable[..., Any]], Any]
Filter = Callable[[App], App]

# S3 keeps the parts of a bucket's multipart uploads in a container with this suffix.
SEGMENTS = "+segments"
# The ETag that S3 gives a multipart object.
S3_ETAG = "X-Object-Sysmeta-S3Api-Etag"


class Inner:
    """A filter that runs right after one of Swift's, in the same section of the config."""

    def __init__(self, app: App) -> None:
        self.app = app

    def __getattr__(self, name: str) -> Any:
        """Swift's filters find the end of the pipeline through attributes of the next one."""
        return getattr(self.app, name)


def path_parts(path: str) -> tuple[str, str, str]:
    """The account, container and object of a Swift path. Those that it lacks are empty."""
    parts = [*path.split("/", 4), "", "", "", ""]
    if parts[1] not in ("v1", "v1.0"):
        return "", "", ""
    return parts[2], parts[3], parts[4]

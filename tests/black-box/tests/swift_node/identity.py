"""Runs a real Keystone with one user, swift, who administers the project "service".

Usage: identity.py FOLDER HOST PORT PASSWORD
"""

import os
import subprocess
import sys
from pathlib import Path
from wsgiref.simple_server import make_server

folder, host, port, password = sys.argv[1:]
config = Path(folder, "keystone.conf")
config.write_text(f"""
[database]
connection = sqlite:///{folder}/keystone.db
[identity]
password_hash_rounds = 4
[fernet_tokens]
key_repository = {folder}/tokens
[fernet_receipts]
key_repository = {folder}/tokens
[credential]
key_repository = {folder}/credentials
""")

owner = ["--keystone-user", str(os.getuid()), "--keystone-group", str(os.getgid())]
first_user = {"username": "swift", "password": password, "project-name": "service"}
catalog = {f"{kind}-url": f"http://{host}:{port}/v3" for kind in ("public", "internal")}
bootstrap = [
    f"--bootstrap-{name}={value}" for name, value in (first_user | catalog).items()
]
manage = Path(sys.executable).with_name("keystone-manage")
for command in (
    ["db_sync"],
    ["fernet_setup", *owner],
    ["credential_setup", *owner],
    ["bootstrap", *bootstrap],
):
    subprocess.run([manage, "--config-file", config, *command], check=True)

os.environ["OS_KEYSTONE_CONFIG_FILES"] = str(config)
del sys.argv[1:]
from keystone.server.wsgi import initialize_public_application

make_server(host, int(port), initialize_public_application()).serve_forever()

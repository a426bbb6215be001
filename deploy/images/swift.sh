#!/usr/bin/env bash
# Writes the files of the OpenStack Swift image as a tar archive. `cargo xtask image swift` runs this.
#
#   swift.sh ARCHITECTURE FILE.tar
set -euo pipefail
architecture=$1 output=$2
suite=trixie

# The daemons, the middlewares' libraries, and what runs beside Swift in its pods. libisal2 has S3's checksums.
packages=(
  swift swift-proxy swift-account swift-container swift-object swift-object-expirer
  python3-keystonemiddleware python3-keystoneclient python3-lxml python3-cryptography
  python3-castellan python3-barbicanclient libisal2
  rsync memcached haproxy attr ca-certificates
)

# Where this machine's apt gets the archive of a label, if it uses that archive.
machine_mirror() {
  apt-get indextargets --format "\$(REPO_URI)" "Origin: Debian" "Label: $1" | sed -n 1p
}
mirror=${DEBIAN_MIRROR:-$(machine_mirror Debian)}
security_mirror=${DEBIAN_SECURITY_MIRROR:-$(machine_mirror Debian-Security)}
source="deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]"

# mmdebstrap does not read the machine's settings, such as the proxy that leads to those mirrors.
apt_settings=$(mktemp)
trap 'rm "$apt_settings"' EXIT
apt-config dump --no-empty Acquire::http Acquire::https Acquire::Check-Valid-Until Acquire::Check-Date \
  >"$apt_settings"

# The user comes before the packages, which would give it any free id. The daemons look it up by name.
add_user=$(
  cat <<'HOOK'
echo swift:x:42445:42445:OpenStack Swift:/var/lib/swift:/usr/sbin/nologin >>"$1/etc/passwd"
echo swift:x:42445: >>"$1/etc/group"
HOOK
)

# Nothing of the build machine stays, nor any of Debian's sample settings. Importing fails on a missing library.
finish=$(
  cat <<'HOOK'
set -e
cd "$1"
chroot . python3 -B -c 'from swift.common.middleware.crypto import encrypter, kms_keymaster
from swift.common.middleware.s3api import s3api, s3token
import castellan.key_manager.barbican_key_manager, keystonemiddleware.auth_token
from swift.common.utils import checksum
checksum.crc64nvme()'
find etc/swift -mindepth 1 -delete
chown 0:0 etc/swift
chmod 755 etc/swift
rm -f etc/apt/apt.conf.d/99mmdebstrap etc/apt/sources.list etc/hostname etc/resolv.conf etc/ssh/ssh_host_*
find var/log -type f -delete
find . -xdev -type f -perm /6000 -exec chmod ug-s {} +
HOOK
)

mmdebstrap --variant=essential --format=tar --architectures="$architecture" --include="${packages[*]}" \
  --aptopt="$apt_settings" --skip=output/dev \
  --dpkgopt=force-unsafe-io \
  --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-include=/usr/share/doc/*/copyright' \
  --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-include=/usr/share/man/man[0-9]' \
  --dpkgopt='path-exclude=/usr/share/info/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
  --essential-hook="$add_user" --customize-hook="$finish" \
  "$suite" "$output" \
  "$source ${mirror:=http://deb.debian.org/debian} $suite main" \
  "$source $mirror $suite-updates main" \
  "$source ${security_mirror:-http://deb.debian.org/debian-security} $suite-security main"

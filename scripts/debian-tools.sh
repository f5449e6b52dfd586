#!/usr/bin/env bash
# Unpacks Debian packages into a folder, without root and without touching the system:
# debian-tools.sh FOLDER SUITE PACKAGE...
set -euo pipefail

folder=$1
suite=$2
shift 2

if ! command -v apt-get >/dev/null; then
  echo "Cannot install $*: they come from Debian's packages, and this machine has no apt-get." >&2
  exit 1
fi

# The mirror is the one that this machine already uses. DEBIAN_MIRROR names it on other distributions.
mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -m1 '/debian/$' || true)}
if [ -z "$mirror" ]; then
  echo "Cannot install $*: apt's sources name no Debian mirror. Set DEBIAN_MIRROR to one." >&2
  exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work"/{lists,cache,debs}
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$work/sources.list"
apt=(apt-get -qq -o "Dir::Etc::sourcelist=$work/sources.list" -o Dir::Etc::sourceparts=-
  -o "Dir::State::lists=$work/lists" -o "Dir::Cache=$work/cache" -o APT::Sandbox::User=root
  -o Acquire::Languages=none -o Acquire::Retries=3)

echo "Installing $* from Debian $suite into $folder" >&2
"${apt[@]}" update --error-on=any
(cd "$work/debs" && "${apt[@]}" download "$@")
rm -rf "$folder"
mkdir -p "$folder"
for deb in "$work"/debs/*.deb; do dpkg-deb -x "$deb" "$folder"; done

#!/usr/bin/env bash
# Installs pinned conda-forge packages into a prefix: conda-tools.sh PREFIX NAME=VERSION...
set -euo pipefail

prefix=$1
shift

for installer in micromamba mamba conda; do
  command -v "$installer" >/dev/null || continue
  echo "Installing $* into $prefix" >&2
  rm -rf "$prefix"
  exec "$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
done

echo "Cannot install $*: put micromamba, mamba or conda on PATH and run make again." >&2
exit 1

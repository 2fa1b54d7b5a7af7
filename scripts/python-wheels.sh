#!/usr/bin/env bash
# Writes a wheel of the Python package, with the binaries inside, for each platform that scripts/dist.sh releases.
# VERSION, PLATFORMS and DIST (the output directory) are as there.

# shellcheck source=python-lib.sh
source "$(dirname "$0")/python-lib.sh"

for platform in ${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}; do
	GOOS=${platform%/*} GOARCH=${platform#*/} build_wheel "${DIST:-dist}"
done

#!/usr/bin/env bash
# Runs examples/python on real nodes, and the curl and grpcurl calls of docs/protocol.md as they are
# written. Arguments go to `go test`.
#
#   PYTHON=PATH    a Python with grpcio and protobuf. The default is Debian's, /usr/bin/python3
#
# If grpcurl is not on PATH, micromamba installs conda-forge's in bin/grpcurl.

# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"

export PYTHON=${PYTHON:-/usr/bin/python3} PATH=$PATH:$root/bin/grpcurl/bin
"$PYTHON" -c 'import grpc, google.protobuf' || die "install Debian's python3-grpcio and python3-protobuf, or set PYTHON"
command -v protoc >/dev/null || die "it needs protoc; install Debian's protobuf-compiler and libprotobuf-dev"
command -v curl >/dev/null || die "it needs curl"
if ! command -v grpcurl >/dev/null && command -v micromamba >/dev/null; then
	micromamba create -y -q -p "$root/bin/grpcurl" -c conda-forge grpcurl
fi
command -v grpcurl >/dev/null || die "it needs grpcurl on PATH"

"${GO:-go}" -C "$root" test -tags python -count=1 -timeout 10m "$@" ./examples/python

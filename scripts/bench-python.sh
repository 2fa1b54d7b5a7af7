#!/usr/bin/env bash
# Times a wheel of bin/coordd and bin/coordd-lake beside Bytewax and PyFlink. Run it on an idle machine, with Java 17
# and a Python for which both have wheels, such as 3.11. Arguments go to python/bench/run.py: try --scale 0.1 --turns 1.

# shellcheck source=python-lib.sh
source "$(dirname "$0")/python-lib.sh"

need_binary
command -v java >/dev/null || die "PyFlink needs Java"
environment bytewax bytewax==0.21.1
environment pyflink apache-flink==2.3.0
work=$(mktemp -d "${TMPDIR:-/tmp}/coordd-python-XXXXXX")
trap 'rm -rf "$work"' EXIT
install_wheel "$work"

"$python" "$root/python/bench/run.py" --coordd "$work/venv/bin/python" --bytewax "$fetched/bytewax/bin/python" \
	--pyflink "$fetched/pyflink/bin/python" "$@"

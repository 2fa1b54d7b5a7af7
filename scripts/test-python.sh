#!/usr/bin/env bash
# Tests the Python package as a user gets it: a wheel of bin/coordd and bin/coordd-lake, in a new virtual environment
# outside the checkout, with no Go on PATH. A skipped test fails the run. Arguments go to pytest.

# shellcheck source=python-lib.sh
source "$(dirname "$0")/python-lib.sh"

need_binary
environment test pytest==9.2.0 pytest-xdist==3.9.0 'pyarrow<28'
work=$(mktemp -d "${TMPDIR:-/tmp}/coordd-python-XXXXXX")
trap 'rm -rf "$work"' EXIT
install_wheel "$work"

# The tests run two other programs, and get no more of this machine's PATH.
ln -s "$(command -v ps)" "$(command -v sleep)" "$work/venv/bin"
tools=$("$fetched/test/bin/python" -c 'import site; print(site.getsitepackages()[0])')
cd "$work"
PATH=$work/venv/bin PYTHONPATH=$tools python -m pytest -q -p no:cacheprovider --basetemp "$work/tests" -n 3 \
	"$root/python/tests" "$@"

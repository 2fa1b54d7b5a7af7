# shellcheck shell=bash
# Shared by the scripts that build, check and time the Python package. What they fetch is kept in bin/python.
#
#   PYTHON=PATH    the Python to use, of version 3.10 or later. The default is python3

# shellcheck source=lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

python=${PYTHON:-python3}
fetched=$root/bin/python
export PIP_DISABLE_PIP_VERSION_CHECK=1 AWS_EC2_METADATA_DISABLED=true

# environment NAME PACKAGE... makes the virtual environment bin/python/NAME, unless it has just those packages.
environment() {
	local dir=$fetched/$1 wanted
	shift
	wanted="$("$python" -V) $*"
	[[ $(cat "$dir/installed" 2>/dev/null) != "$wanted" ]] || return 0
	"$python" -m venv --clear "$dir"
	"$dir/bin/pip" install -q "$@"
	echo "$wanted" >"$dir/installed"
}

# build_wheel DIR writes a wheel to DIR. python/build_hook.py lists the variables that it reads.
build_wheel() {
	environment build hatchling==1.33.0
	(cd "$root" && "$fetched/build/bin/python" -m hatchling build --target wheel --directory "$1")
}

# install_wheel DIR makes a new virtual environment in DIR/venv, with only this tree's wheel in it.
install_wheel() {
	PREBUILT=$root/bin build_wheel "$1"
	"$python" -m venv --without-pip "$1/venv"
	"$fetched/build/bin/pip" --python "$1/venv/bin/python" install -q --no-index "$1"/coordd-*.whl
}

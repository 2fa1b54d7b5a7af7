#!/usr/bin/env bash
# Fails if the exported Go API, the protobuf schema, the command line or the Python package has lost or changed
# anything that the baselines in internal/testing/compat/testdata hold. Additions pass. coordd-lake has the command
# line of coordd. Run it through `make check-api`.
#
#   scripts/check-api.sh [--write]     --write renews the baselines instead
set -euo pipefail
cd "$(dirname "$0")/.."
export LC_ALL=C

module=github.com/coordd/coordd
baselines=internal/testing/compat/testdata
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# flags COMMAND... prints the command, each of its flags, and the same for its subcommands.
flags() {
	echo "$*"
	bin/coordd __complete "${@:2}" -- 2>/dev/null | awk -v command="$*" '/^--/ { print command, $1 }'
	bin/coordd "${@:2}" --help | awk '/^Available Commands:/ { listed = 1; next } !NF { listed = 0 } listed { print $1 }' |
		while read -r name; do flags "$@" "$name"; done
}

# apidiff ARG... PACKAGE runs in the package's module.
apidiff() {
	local tool=$PWD/bin/tools/apidiff dir=.
	[[ ${!#} != "$module"/lake/* ]] || dir=lake
	(cd "$dir" && "$tool" "$@")
}

flags coordd | sort >"$work/cli.txt"
"${PYTHON:-python3}" -B scripts/python-names.py | sort >"$work/python.txt"

if [[ ${1:-} == --write ]]; then
	packages=$(for dir in . lake; do go -C "$dir" list -f '{{if ne .Name "main"}}{{.ImportPath}}{{end}}' ./... || exit; done)
	grep -Ev '/(internal|examples)(/|$)' <<<"$packages" | while read -r package; do
		file=$work/go/${package#"$module"/}.api
		mkdir -p "${file%/*}"
		apidiff -w "$file" "$package"
	done
	tar -czf "$baselines/go.tar.gz" -C "$work" go
	bin/tools/buf build --exclude-source-info -o "$baselines/schema.binpb"
	cp "$work/cli.txt" "$work/python.txt" "$baselines"
	exit
fi

bin/tools/buf breaking --against "$baselines/schema.binpb"

tar -xzf "$baselines/go.tar.gz" -C "$work"
(cd "$work/go" && find . -name '*.api') | while read -r file; do
	package=${file#./} package=$module/${package%.api}
	apidiff -incompatible "$work/go/$file" "$package" | sed "s|^- |- $package.|"
done >"$work/changes"
# A new call adds a method to the generated interfaces. buf has checked those against the schema.
awk '!/apiconnect\.[A-Za-z]+Service(Client|Handler)\.[A-Za-z]+: added$/' "$work/changes" >"$work/broken"
for list in cli.txt python.txt; do
	comm -23 "$baselines/$list" "$work/$list" | sed 's/.*/- &: removed/' >>"$work/broken"
done

if [[ -s $work/broken ]]; then
	echo "These changes break programs or scripts that were written against a release:" >&2
	cat "$work/broken" >&2
	exit 1
fi
echo "The Go API, the schema, the command line and the Python package hold all that their baselines do."

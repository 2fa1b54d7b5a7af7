#!/usr/bin/env bash
# Runs each fuzz target of the packages in turn, as go test takes only one at a time.
# Usage: scripts/fuzz.sh TIME PACKAGE...
#
# ./... includes the module in lake, and ./lake/iceberg names one of its packages.
set -euo pipefail

time=${1:?usage: scripts/fuzz.sh TIME PACKAGE...}
shift
go=${GO:-go}
export AWS_EC2_METADATA_DISABLED=true

# list MODULE PATTERN prints the import path and the directory of each package that has tests.
list() { "$go" -C "$1" list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}} {{.Dir}}{{end}}' "$2"; }

packages=$(for pattern; do
	case $pattern in
	./...) list . ./... && list lake ./... ;;
	./lake/*) list lake ".${pattern#./lake}" ;;
	*) list . "$pattern" ;;
	esac || exit
done)
count=0
failed=()
while read -r package dir; do
	[[ -n $package ]] || continue
	while read -r target; do
		echo "== $package $target"
		count=$((count + 1))
		# Shrinking an input may otherwise take a minute, and so all of a short run.
		"$go" -C "$dir" test -run '^$' -fuzz "^$target\$" -fuzztime "$time" -fuzzminimizetime 100x </dev/null ||
			failed+=("$target in $package")
	done < <(sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\)(.*/\1/p' "$dir"/*_test.go)
done <<<"$packages"

if ((count == 0)); then
	echo "no fuzz target is in $*" >&2
	exit 1
elif ((${#failed[@]} > 0)); then
	printf 'failed: %s\n' "${failed[@]}" >&2
	exit 1
fi
echo "All $count fuzz targets passed."

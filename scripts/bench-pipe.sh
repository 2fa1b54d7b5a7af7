#!/usr/bin/env bash
# Times `coordd pipe` against GNU `parallel --pipepart` on one file through awk, in alternating
# rounds, and checks that both give the same lines. It fails if they differ. Run it on an idle machine.
#
#   scripts/bench-pipe.sh [MEGABYTES [ROUNDS]]     defaults: 1000 and 3
#
# It needs GNU parallel and GNU time (Debian's parallel and time), and three times the input's size
# under TMPDIR. COORDD names the binary, bin/coordd by default, and PORT the node's port.
set -euo pipefail
export LC_ALL=C

megabytes=${1:-1000}
rounds=${2:-3}
coordd=${COORDD:-$(dirname "$0")/../bin/coordd}
export COORDD_ADDR=127.0.0.1:${PORT:-7490}
jobs=$(getconf _NPROCESSORS_ONLN)
# shellcheck disable=SC2016 # The dollars are awk's.
program='{ print $1, $4, $3 * 2, toupper($5) }'

die() { echo "bench-pipe: $*" >&2; exit 1; }
[[ $megabytes =~ ^[1-9][0-9]*$ && $rounds =~ ^[1-9][0-9]*$ ]] || die "usage: $0 [MEGABYTES [ROUNDS]]"
[[ -x $coordd ]] || die "$coordd is missing; run make build"
[[ $(parallel --version 2>/dev/null) == "GNU parallel"* ]] || die "GNU parallel is not installed"
env time -f %e true 2>/dev/null || die "GNU time is not installed"

dir=$(mktemp -d)
node=
cleanup() {
	if [[ -n $node ]]; then kill "$node" 2>/dev/null || true; wait "$node" || true; fi
	rm -rf "$dir"
}
trap cleanup EXIT
export PARALLEL_HOME=$dir

awk -v limit=$((megabytes * 1000000)) 'BEGIN {
	for (n = 1; size < limit; n++) {
		line = sprintf("%d 10.0.%d.%d %d GET /items/%d/detail HTTP/1.1 200 agent/%d.0", n, n % 251, n % 241, n % 9973, n % 100003, n % 17)
		print line
		size += length(line) + 1
	}
}' >"$dir/in"
echo "$program" >"$dir/program.awk"

"$coordd" serve --id bench --listen "$COORDD_ADDR" --data "$dir/data" 2>"$dir/node.log" &
node=$!
"$coordd" cluster init --storage "$dir/storage" --timeout 20s >/dev/null || die "the node did not start: $(tail -n 3 "$dir/node.log")"

# measure NAME COMMAND... appends the seconds and the peak KiB of the largest process to NAME.
measure() {
	local name=$1
	shift
	sync
	env time -f '%e %M' -a -o "$dir/$name.times" "$@" 2>"$dir/$name.log" || die "$name failed: $(tail -n 5 "$dir/$name.log")"
}
# Each line starts with its own number, so these sums tell a lost or repeated line in any order.
digest() { awk '{ bytes += length($0); sum += $1; mixed += $1 % 9973 * length($0) } END { printf "%d %.0f %.0f %.0f\n", NR, bytes, sum, mixed }' "$@"; }

for ((round = 1; round <= rounds; round++)); do
	measure parallel parallel --will-cite --pipepart -a "$dir/in" --block 8M -j "$jobs" awk -f "$dir/program.awk" >"$dir/parallel.out"
	want=$(digest "$dir/parallel.out")
	rm "$dir/parallel.out"

	measure pipe "$coordd" pipe --job "bench-$round" --from "$dir/in" --to "$dir/out" --parallelism "$jobs" -- awk -f "$dir/program.awk"
	got=$(digest "$dir"/out/part-*)
	rm -r "$dir/out"
	[[ $got == "$want" ]] || die "the outputs differ: pipe has $got, parallel has $want"
done

median() { sort -n "$dir/$1.times" | awk '{ s[NR] = $1 } END { print s[int((NR + 1) / 2)] }'; }
echo "$megabytes MB through awk, $jobs at a time in blocks of 8 MiB, median of $rounds"
for name in parallel pipe; do
	awk -v name="$name" -v median="$(median "$name")" '$2 > peak { peak = $2 } END { printf "%-9s %6.2f s %5.0f MiB peak\n", name, median, peak / 1024 }' "$dir/$name.times"
done
awk -v a="$(median pipe)" -v b="$(median parallel)" 'BEGIN { printf "pipe takes %.2f times as long; the target is 1.25\n", a / b }'

#!/usr/bin/env bash
# Runs a job under a hardship that a healthy leader must ride out. Exits 1 if there is an election, or if the output
# differs from the input. Linux only.
#
#   cores  four spinning processes for each core, at the nodes' own priority
#   disk   four writers that fill and sync files beside the nodes' data
#   delay  50 ms each way between any two nodes, and 1% of the packets lost each way. Needs root, iproute2, nftables,
#          vde-switch and vde-wirefilter

# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"

hardship=${1:-} seconds=${2:-600}
[[ $# -le 2 && $hardship =~ ^(cores|disk|delay)$ && $seconds =~ ^[1-9][0-9]{0,4}$ ]] ||
	usage "cores|disk|delay [SECONDS]"

if [[ $hardship == delay ]]; then
	# shellcheck source=namespaces.sh
	source "$(dirname "$0")/namespaces.sh"
	command -v vde_switch >/dev/null || die "there is no vde_switch command; install vde-switch"
	command -v wirefilter >/dev/null || die "there is no wirefilter command; install vde-wirefilter"
fi

burdens=()

saturate_cores() {
	for _ in $(seq $((4 * $(nproc)))); do
		timeout $((seconds + wait_limit)) bash -c 'while :; do :; done' &
		burdens+=($!)
	done
}

saturate_disk() {
	local n
	for n in 1 2 3 4; do
		# shellcheck disable=SC2016 # the inner shell expands it
		timeout $((seconds + wait_limit)) bash -c \
			'while dd if=/dev/zero of="$1" bs=1M count=256 conv=fsync,notrunc status=none; do :; done' \
			writer "$work/ballast$n" &
		burdens+=($!)
	done
}

# slow_down N puts 25 ms between a node and the bridge, each way. It does without netem, which not every kernel has:
# the packets leave by one tap device, wait in wirefilter, and come back by another.
slow_down() {
	local step switch=$work/switch$1
	for step in "tuntap add near$1 mode tap" "tuntap add far$1 mode tap" "link add name side$1 up type bridge" \
		"link set to-n$1 master side$1" "link set near$1 master side$1 up" "link set far$1 master hub up"; do
		# shellcheck disable=SC2086 # the step is separate words
		ip -n "$prefix-client" $step
	done
	# Both programs end when their input does, so they read a pipe that this shell holds open.
	place client vde_switch --hub --tap "near$1" --sock "$switch" <&3 >>"$work/wire.log" 2>&1 &
	await "the switch of n$1" test -S "$switch/ctl"
	place client wirefilter -v "$switch:tap://far$1" -d 25 <&3 >>"$work/wire.log" 2>&1 &
	filter "n$1" 'add rule ip cut in iifname eth0 numgen random mod 100 0 counter drop'
}

# lost prints how many packets were dropped on their way to node N.
lost() { filter "n$1" 'list chain ip cut in' | sed -n 's/.*counter packets \([0-9]*\).*/\1/p'; }

# look sets $term, and $checkpoint to the latest one.
look() {
	find_leader
	term=$(field term "$(coordd cluster status --json)")
	await "a checkpoint" triggered
	checkpoint=$(field id "$taken")
}

rate=40
begin_drill $((seconds / 30 + 2))
if [[ $hardship == delay ]]; then
	make_network
	mkfifo "$work/open"
	exec 3<>"$work/open"
	for n in 1 2 3; do slow_down "$n"; done
fi
start_drill >/dev/null
look
first_term=$term first_checkpoint=$checkpoint

[[ $hardship == delay ]] || "saturate_$hardship"
sleep "$seconds" &
wait $!
for pid in "${burdens[@]}"; do
	alive "$pid" || die "the load on the $hardship ended early, so the drill shows nothing"
	end TERM "$pid" || true
done
look

echo "$hardship for $seconds s: $((term - first_term)) elections, $((checkpoint - first_checkpoint)) checkpoints."
if [[ $hardship == delay ]]; then
	began=$(now)
	await_ready "$leader"
	took=$(($(now) - began)) dropped=$(lost "$leader")
	echo "The leader lost $dropped packets. Two round trips to it from the bridge, over half the delay, took $took ms."
	((dropped > 0 && took >= 100)) || die "the network was not impaired, so the drill shows nothing"
fi
((term == first_term)) || die "a healthy leader was deposed"
finish_job
check_output

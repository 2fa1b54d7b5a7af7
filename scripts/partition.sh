#!/usr/bin/env bash
# Cuts the network under a running job. Exits 1 if checkpoints stop, a completed one is lost, or the
# output differs from the input. Needs Linux, root, iproute2 and nftables.
#
# Each node has a network namespace, the workers share a fourth, and a fifth holds the bridge and the
# client. The machine's own network is not touched.

# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"

(($# == 0)) || usage "(it takes no arguments)"
[[ $(uname) == Linux ]] || die "this needs Linux, for its network namespaces"
((EUID == 0)) || die "this needs root, to make network namespaces; run it with sudo"
command -v ip >/dev/null || die "there is no ip command; install iproute2"
command -v nft >/dev/null || die "there is no nft command; install nftables"

net=192.0.2 port=7400
prefix=coordd-$$
made=()
serve_flags=--insecure

place() {
	local where=$1
	shift
	exec ip netns exec "$prefix-$where" "$@"
}

tear_down() {
	local name
	for name in "${made[@]}"; do ip netns delete "$name"; done
}

make_namespace() {
	ip netns add "$prefix-$1" || die "cannot make a network namespace; a container needs CAP_SYS_ADMIN and CAP_NET_ADMIN"
	made+=("$prefix-$1")
	ip -n "$prefix-$1" link set lo up
}

# make_host NAME NUMBER
make_host() {
	make_namespace "$1"
	ip -n "$prefix-client" link add "to-$1" type veth peer name eth0 netns "$prefix-$1"
	ip -n "$prefix-client" link set "to-$1" master hub up
	ip -n "$prefix-$1" address add "$net.$2/24" dev eth0
	ip -n "$prefix-$1" link set eth0 up
	filter "$1" 'add table ip cut; add chain ip cut in { type filter hook input priority 0; }' ||
		die "nftables does not work here; the kernel needs nf_tables"
}

filter() { (place "$1" nft "$2"); }

# drop HOST SENDERS [MATCH] makes HOST lose, in silence, what those addresses send it.
drop() { filter "$1" "add rule ip cut in ip saddr { $2 } ${3:-} drop"; }

# reject HOST SENDERS [MATCH] answers with a reset, as the port of a dead process does.
reject() { filter "$1" "add rule ip cut in ip saddr { $2 } ${3:-meta l4proto tcp} reject with tcp reset"; }

# expect_calm FAULT lets the fault last for six election timeouts, and fails if it cost the leader its term.
expect_calm() {
	expect_progress "$1"
	sleep 3
	await "a checkpoint during: $1" triggered
	(($(field epoch "$taken") == epoch)) || die "a healthy leader was deposed by: $1"
}

heal() {
	local host
	for host in n1 n2 n3 workers; do filter "$host" 'flush chain ip cut in'; done
}

# cut_off N parts a node from the other nodes and the workers.
cut_off() {
	local host
	drop "n$1" "$net.1-$net.4"
	for host in n1 n2 n3 workers; do drop "$host" "$net.$1"; done
}

unready() { ! ready "$1"; }

begin_drill 10
make_namespace client
ip -n "$prefix-client" link add hub type bridge
ip -n "$prefix-client" address add "$net.254/24" dev hub
ip -n "$prefix-client" link set hub up
for n in 1 2 3; do
	make_host "n$n" "$n"
	addr[n]=$net.$n:$port
done
make_host workers 4
start_drill

begin_round
cut_off "$old"
expect_takeover "cut off the leader"
await "n$old to turn unready" unready "$old"
heal

begin_round
follower=$((old % 3 + 1))
cut_off "$follower"
expect_progress "cut off a follower"
await "n$follower to turn unready" unready "$follower"
heal

begin_round
drop "n$old" "$net.1-$net.3"
expect_takeover "the leader hears no node"
heal

# The others' connections to the leader still work; its own to them do not.
begin_round
for n in 1 2 3; do drop "n$n" "$net.$old" "tcp dport $port"; done
expect_takeover "the leader reaches no node"
heal

begin_round
drop "n$old" "$net.4"
drop workers "$net.$old"
expect_progress "workers lose the leader"
heal

begin_round
follower=$((old % 3 + 1))
reject "n$old" "$net.$follower"
reject "n$follower" "$net.$old"
expect_calm "reject one follower"
heal

begin_round
reject "n$old" "$net.1-$net.3" "tcp dport $port"
expect_calm "reject dials to the leader"
heal

finish_job
check_output

#!/usr/bin/env bash
# Cuts the network under a running job. Exits 1 if checkpoints stop, a completed one is lost, or the
# output differs from the input. Needs Linux, root, iproute2 and nftables.

# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"

(($# == 0)) || usage "(it takes no arguments)"
# shellcheck source=namespaces.sh
source "$(dirname "$0")/namespaces.sh"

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
make_network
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

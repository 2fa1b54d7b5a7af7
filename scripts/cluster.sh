#!/usr/bin/env bash
# Runs three nodes on this machine, joined through the CLI. The first is at coordd's default address.
#
#   scripts/cluster.sh up            starts the nodes that are not running
#   scripts/cluster.sh status
#   scripts/cluster.sh down          stops them, and keeps their data for the next up
#
#   CLUSTER_DIR=DIR                  data, logs and storage; .cluster in the checkout if unset
#   CLUSTER_PORTS="7400 7401 7402"   read by the first up
#   COORDD_STORAGE=URL               the cluster's storage; under CLUSTER_DIR if unset

# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"

[[ $# == 1 && $1 =~ ^(up|status|down)$ ]] || usage "up|status|down"
work=${CLUSTER_DIR:-$root/.cluster}
[[ $work == /* ]] || work=$PWD/$work

ports=${CLUSTER_PORTS:-7400 7401 7402}
if [[ -f $work/ports ]]; then ports=$(<"$work/ports"); fi
[[ $ports =~ ^([0-9]+)\ ([0-9]+)\ ([0-9]+)$ ]] || die "CLUSTER_PORTS takes three ports, such as \"7400 7401 7402\""
for n in 1 2 3; do addr[n]=127.0.0.1:${BASH_REMATCH[n]}; done

# running N goes by the command line as well, since a process id may have been reused.
running() {
	[[ -f $work/n$1.pid && $(ps -ww -o args= -p "$(<"$work/n$1.pid")") == *" serve --id n$1 --listen ${addr[$1]} "* ]]
}

stopped() { ! running "$1"; }

# abandon ends the nodes that this run started.
abandon() {
	local pid
	for pid in $(jobs -p); do end KILL "$pid" || true; done
}

up() {
	need_binary
	mkdir -p "$work"
	trap abandon EXIT
	for n in 1 2 3; do
		if ! running "$n"; then
			start_node "$n"
			echo "${node_pid[n]}" >"$work/n$n.pid"
		fi
	done
	if [[ -f $work/ports ]]; then await_ready 1 2 3; else form; fi
	echo "$ports" >"$work/ports"
	trap - EXIT
	coordd cluster status
	echo
	echo "The logs are in $work. To reach the cluster through any node:"
	echo "export COORDD_ADDR=$(addrs)"
}

status() {
	need_binary
	running 1 || running 2 || running 3 || die "no node is running; start them with '$0 up'"
	coordd cluster status
}

down() {
	for n in 1 2 3; do
		if running "$n"; then
			kill -TERM "$(<"$work/n$n.pid")"
			kill -CONT "$(<"$work/n$n.pid")" 2>/dev/null || true
			await "n$n to stop" stopped "$n"
		fi
		rm -f "$work/n$n.pid"
	done
	echo "No node is running."
	if [[ -d $work ]]; then echo "Their data is in $work; remove it to start afresh."; fi
}

case $1 in
up) up ;;
status) status ;;
down) down ;;
esac

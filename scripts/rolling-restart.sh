#!/usr/bin/env bash
# Restarts each node in turn with SIGTERM under a running job, as an upgrade would: the next goes down
# only when /readyz is 200 on all three. Exits 1 if a node does not stop cleanly, a completed
# checkpoint is lost, or the output differs from the input.

# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"

(($# == 0)) || usage "(it takes no arguments)"

begin_drill 3
start_drill
for n in 1 2 3; do
	begin_round
	end TERM "${node_pid[n]}" || die "n$n did not stop cleanly: $(tail -n 3 "$work/n$n.log")"
	expect_progress "restart n$n"
	start_node "$n"
done
finish_job
check_output

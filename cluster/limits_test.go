package cluster

import "testing"

func TestAMemberPastTheLimitIsRefused(t *testing.T) {
	r := newRig(t, noTimeouts)
	nodes := r.form(maxMembers)
	extra := r.add("extra")
	r.refused(r.join(nodes[0], extra), "resource_exhausted", "remove one first")
	r.must(r.remove(nodes[0], "n2"))
	r.must(r.join(nodes[0], extra))
}

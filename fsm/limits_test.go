package fsm

import (
	"fmt"
	"testing"

	"github.com/coordd/coordd/api"
)

func TestAJobPastTheLimitIsRejectedUntilOneIsDeleted(t *testing.T) {
	named := func(i int) *api.Command {
		cmd := create()
		cmd.GetCreate().Spec.Name = fmt.Sprint("j", i)
		return cmd
	}
	s := started(t)
	for i := 1; i < maxJobs; i++ {
		must(t, s, named(i))
	}
	rejects(t, s, named(maxJobs), "coordd job delete")
	must(t, s, named(1))
	must(t, s, deleteJob())
	must(t, s, named(maxJobs))
}

func TestAnOperationPastTheLimitIsRejected(t *testing.T) {
	to := func(i int) *api.Command {
		cmd := savepoint(fmt.Sprint(i))
		cmd.GetAccept().Url = fmt.Append(nil, "/to", i)
		return cmd
	}
	s := started(t)
	for i := range maxOpenOperations {
		must(t, s, to(i))
	}
	rejects(t, s, to(maxOpenOperations), "which is the limit")
}

package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/coordd/coordd/examples/internal/exampletest"
	"github.com/coordd/coordd/server/servertest"
	"github.com/coordd/coordd/worker"
	"github.com/coordd/coordd/worker/workertest"
)

func TestEverySubtaskKnowsTheRulesAfterARescale(t *testing.T) {
	h, job := workertest.New(t), worker.NewJob(worker.JobSpec{Name: "enrich"})
	payments, paymentStream := workertest.AddInput[payment](h, job, "payments")
	rules, ruleStream := workertest.AddInput[rule](h, job, "rules")
	out := workertest.AddOutput(addEnricher(paymentStream, ruleStream), "out")
	h.Start(job)

	var want []payment
	pay := func(total int64, tier string) {
		for _, account := range strings.Split("abcdefgh", "") {
			payments.Send(payment{Account: account, Amount: 60})
			want = append(want, payment{account, 60, total, tier})
		}
	}
	pay(60, "")
	rules.Send(rule{"silver", 100}, rule{"gold", 500})
	h.Rescale("enrich", 5)
	pay(120, "silver")
	rules.Send(rule{"gold", 150})
	h.Checkpoint()
	h.Crash()
	pay(180, "gold")
	if got := out.Records(); !slices.Equal(got, want) {
		t.Fatalf("got %v\nwant %v", got, want)
	}
}

func TestTotalsAndRulesSurviveAFailover(t *testing.T) {
	*paymentsDir, *rulesDir, *outDir = t.TempDir(), t.TempDir(), t.TempDir()
	pay := func(account string) {
		exampletest.Append(t, filepath.Join(*paymentsDir, "log"), fmt.Sprintf(`{"account": %q, "amount": 1}`, account))
	}
	exampletest.Append(t, filepath.Join(*rulesDir, "log"), `{"tier": "gold", "from": 1}`)
	pay("probe")
	job, err := newJob(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	c := servertest.Start(t, servertest.Config{})
	c.Run(job)
	c.Run(job)
	checkpoint := func() { c.Checkpoint("enrich") }
	// Payments may overtake the rule. A checkpoint that has one in gold has the rule in every subtask.
	exampletest.Await(t, *outDir, func() { pay("probe"); checkpoint() }, func(lines []string) bool {
		return strings.Contains(strings.Join(lines, ""), "gold")
	})

	var want []string
	for round, fail := range []func(){c.ChangeLeader, func() { c.FailTask("enrich", "enrich", 0) }, func() {}} {
		for _, account := range strings.Split("abcd", "") {
			pay(account)
			want = append(want, fmt.Sprintf(`{"account":%q,"amount":1,"total":%d,"tier":"gold"}`, account, round+1))
		}
		fail()
	}
	withoutProbes := func(lines []string) []string {
		return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return strings.Contains(line, "probe") })
	}
	got := exampletest.Await(
		t,
		*outDir,
		checkpoint,
		func(lines []string) bool { return len(withoutProbes(lines)) >= 12 },
	)
	if slices.Sort(want); !slices.Equal(withoutProbes(got), want) {
		t.Fatal(got)
	}
}

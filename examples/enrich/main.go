// Enrich follows a log of payments, and labels each with its account's total and the tier that this has reached. The
// tiers are rules that can change while it runs, and are broadcast to every subtask.
//
//	coordd serve --dev &
//	mkdir payments rules && echo '{"tier": "gold", "from": 100}' >>rules/log
//	go run ./examples/enrich &
//	echo '{"account": "ann", "amount": 120}' >>payments/log
//	cat enriched/*
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/coordd/coordd/connector/file"
	"github.com/coordd/coordd/worker"
)

var (
	paymentsDir = flag.String("payments", "payments", "the directory of payments to follow")
	rulesDir    = flag.String("rules", "rules", "the directory of rules to follow")
	outDir      = flag.String("out", "enriched", "the output directory")
)

type payment struct {
	Account string `json:"account"`
	Amount  int64  `json:"amount"`
	// The job fills these in.
	Total int64  `json:"total"`
	Tier  string `json:"tier"`
}

// rule says from which total a tier begins. It replaces any earlier rule for that tier.
type rule struct {
	Tier string `json:"tier"`
	From int64  `json:"from"`
}

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	job, err := newJob(ctx)
	if err == nil {
		err = job.Run(ctx, worker.Config{})
	}
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func newJob(ctx context.Context) (*worker.Job, error) {
	job := worker.NewJob(worker.JobSpec{Name: "enrich"})
	payments, paymentsErr := follow[payment](ctx, job, "payments", *paymentsDir)
	rules, rulesErr := follow[rule](ctx, job, "rules", *rulesDir)
	sink, sinkErr := file.OpenSink(ctx, file.SinkConfig{URL: *outDir})
	if err := errors.Join(paymentsErr, rulesErr, sinkErr); err != nil {
		return nil, err
	}
	lines := worker.AddMap(addEnricher(payments, rules), "format", func(p payment) file.Record {
		line, _ := json.Marshal(p) // a payment always has an encoding
		return file.Record{Data: line}
	})
	worker.Add(lines, "files", sink.Records())
	return job, nil
}

// follow reads the JSON lines of a directory. A line that does not fit fails the job, with its file and position.
func follow[T any](ctx context.Context, job *worker.Job, name, dir string) (worker.Stream[T], error) {
	source, err := file.OpenSource(ctx, file.SourceConfig{URL: dir, Follow: true})
	values, _ := worker.AddTryMap(
		worker.AddSource(job, name, source),
		"parse-"+name,
		func(r file.Record) (v T, _ error) {
			err := json.Unmarshal(r.Data, &v)
			return v, worker.Fatal(err)
		},
	)
	return values, err
}

func addEnricher(payments worker.Stream[payment], rules worker.Stream[rule]) worker.Stream[payment] {
	byAccount := payments.KeyBy(func(p payment) string { return p.Account }, worker.JSONCodec[payment]())
	both := worker.WithBroadcast(byAccount, rules, worker.JSONCodec[rule]())
	return worker.Add(both, "enrich", worker.Operator[payment, payment]{Parallelism: 2, Open: openEnricher})
}

// openEnricher keeps the totals of the subtask's own accounts, and a whole copy of the rules.
func openEnricher(ctx context.Context, t *worker.Task, out *worker.Output[payment]) (worker.Handler[payment], error) {
	totals, totalsErr := worker.OpenMap(ctx, t, "totals", worker.Int64Codec())
	tiers, tiersErr := worker.OpenBroadcastMap(ctx, t, "tiers", worker.Int64Codec())
	rulesErr := worker.OnBroadcast(t, func(_ context.Context, r rule) error { return tiers.Put(r.Tier, r.From) })

	return worker.Handler[payment]{Process: func(ctx context.Context, p payment) error {
		before, _, err := totals.Get(p.Account)
		if err != nil {
			return err
		}
		p.Total = before + p.Amount
		if p.Tier, err = highestTier(tiers, p.Total); err != nil {
			return err
		}
		return errors.Join(totals.Put(p.Account, p.Total), out.Emit(ctx, p))
	}}, errors.Join(totalsErr, tiersErr, rulesErr)
}

// highestTier returns the tier with the highest start that the total has reached, or "".
func highestTier(tiers *worker.Map[int64], total int64) (string, error) {
	var best rule
	err := tiers.Each(func(tier string, from int64) error {
		if from <= total && (best.Tier == "" || from > best.From || from == best.From && tier < best.Tier) {
			best = rule{tier, from}
		}
		return nil
	})
	return best.Tier, err
}

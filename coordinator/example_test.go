package coordinator_test

import (
	"context"
	"fmt"
	"log"
	"strconv"

	"github.com/coordd/coordd/coordinator"
)

// newRowCounter makes a coordinator that adds up what its subtasks report, and tells any that asks.
func newRowCounter(job *coordinator.Context) (coordinator.Coordinator, error) {
	total := 0
	add := func(number []byte) error {
		n, err := strconv.Atoi(string(number))
		total += n
		return err
	}
	return coordinator.Coordinator{
		Reset: func(_ context.Context, _ uint64, state coordinator.State) error {
			if saved, ok := state["total"]; ok {
				return add(saved)
			}
			return nil
		},
		Report: func(_ context.Context, _ int, payload []byte) error { return add(payload) },
		Request: func(_ context.Context, subtask int, _ []byte) error {
			return job.Send(subtask, []byte(strconv.Itoa(total)))
		},
		Snapshot: func(context.Context, uint64) (coordinator.State, error) {
			return coordinator.State{"total": []byte(strconv.Itoa(total))}, nil
		},
	}, nil
}

// A context is a struct of functions, so a test can run a coordinator with no cluster.
func Example() {
	c, err := newRowCounter(&coordinator.Context{Parallelism: 2, Send: func(subtask int, payload []byte) error {
		fmt.Printf("to subtask %d: %s\n", subtask, payload)
		return nil
	}})
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	check(err)
	ctx := context.Background()
	check(c.Reset(ctx, 7, coordinator.State{"total": []byte("40")}))
	check(c.Report(ctx, 0, []byte("2")))
	check(c.Request(ctx, 1, nil))
	// Output: to subtask 1: 42
}

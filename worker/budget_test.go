package worker_test

import (
	"context"
	"errors"
	"strconv"
	"testing"

	"github.com/coordd/coordd/worker"
)

func TestStateOverTheBudgetFailsTheJobEvenIfTheErrorIsDropped(t *testing.T) {
	t.Setenv("COORDD_STATE_BUDGET", "2MiB")
	j := startIdle(t, 1, worker.Config{}, func(ctx context.Context, task *worker.Task) (textHandler, error) {
		m, err := worker.OpenMap(ctx, task, "seen", worker.BytesCodec())
		return textHandler{Completed: func(ctx context.Context, _ uint64) error {
			for i := 0; ctx.Err() == nil && i < 10_000; i++ {
				_ = m.Put(strconv.Itoa(i), make([]byte, 1000))
			}
			return nil
		}}, err
	})
	err := <-j.ended
	if expectError(
		t,
		err,
		"budget of 2.0 MiB",
		`MiB in state "seen" of operator "op"`,
	); !errors.Is(
		err,
		worker.ErrFailed,
	) {
		t.Fatalf("%v is not ErrFailed", err)
	}

	t.Setenv("COORDD_STATE_BUDGET", "plenty")
	expectError(t, <-startIdle(t, 1, worker.Config{}, nil).ended, `COORDD_STATE_BUDGET is "plenty"`)
}

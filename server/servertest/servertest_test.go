package servertest_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/coordd/coordd/server/servertest"
	"github.com/coordd/coordd/worker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// table stands for a database. Its commit is atomic on the token.
type table struct {
	sync.Mutex
	rows   []byte
	marks  map[string]uint64
	opened int
}

func (db *table) commit(_ context.Context, c *worker.Commit) error {
	db.Lock()
	defer db.Unlock()
	if c.Checkpoint > db.marks[c.Sink] {
		db.marks[c.Sink], db.rows = c.Checkpoint, append(db.rows, slices.Concat(c.Items...)...)
	}
	return nil
}

// copyJob copies the letters of text to the table. It says when it has emitted the first three, and
// holds the rest back until release is closed.
func copyJob(text string, db *table, emitted chan<- struct{}, release <-chan struct{}) *worker.Job {
	job := worker.NewJob(worker.JobSpec{Name: "copy", Interval: time.Hour})
	letters := worker.AddSource(job, "read", worker.Source[byte]{
		Discover: func(context.Context) ([]worker.Split, error) { return []worker.Split{{ID: "text"}}, nil },
		Read: func(ctx context.Context, r *worker.Reader[byte]) error {
			for i, _ := strconv.Atoi(string(r.Start)); i < len(text); i++ {
				if i == 3 {
					select {
					case emitted <- struct{}{}:
					default:
					}
					select {
					case <-release:
					case <-ctx.Done():
						return ctx.Err()
					}
				}
				if err := r.Emit(ctx, []byte(strconv.Itoa(i+1)), text[i]); err != nil {
					return err
				}
			}
			return nil
		},
	})
	worker.Add(letters, "write", worker.Sink[byte]{
		Commit: db.commit,
		Open: func(context.Context, *worker.Task, *worker.Output[struct{}]) (worker.Handler[byte], error) {
			db.Lock()
			defer db.Unlock()
			db.opened++
			var batch []byte
			return worker.Handler[byte]{
				Process: func(_ context.Context, letter byte) error { batch = append(batch, letter); return nil },
				Snapshot: func(_ context.Context, s *worker.Snapshot) error {
					rows := batch
					batch = nil
					s.Prepare(func(context.Context) ([]byte, error) { return rows, nil })
					return nil
				},
			}, nil
		},
	})
	return job
}

func TestAJobIsExactThroughATaskFailureALeaderChangeAndAHandOver(t *testing.T) {
	db := &table{marks: map[string]uint64{}}
	emitted, release := make(chan struct{}, 1), make(chan struct{})
	job := copyJob("exactly", db, emitted, release)
	c := servertest.Start(t, servertest.Config{})
	first := c.Run(job)

	<-emitted
	c.FailTask("copy", "write", 0)
	c.Checkpoint("copy")
	c.ChangeLeader()
	c.Checkpoint("copy")
	if err := first.Stop(); err != nil {
		t.Fatal(err)
	}
	close(release)
	if err := c.Run(job).Wait(); err != nil {
		t.Fatal(err)
	}
	if string(db.rows) != "exactly" || db.opened != 4 {
		t.Fatalf("the table holds %q after %d attempts", db.rows, db.opened)
	}
}

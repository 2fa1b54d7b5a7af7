package python

import (
	"context"

	"github.com/coordd/coordd/worker"
)

type splitJSON struct {
	ID string `json:"id"`
	// Data is JSON text.
	Data    string   `json:"data"`
	Endless bool     `json:"endless"`
	After   []string `json:"after"`
}

// pythonSource reads from the user's generator. Python puts each batch through the stage's steps before it replies,
// and the chain is not locked meanwhile, so a checkpoint waits for that batch only if it needs a Python sink in the same
// process.
func (j *job) pythonSource(stage *stagePlan) worker.Source[record] {
	var idle chan *process
	if stage.Every > 0 {
		idle = make(chan *process, 1)
	}
	discover := func(ctx context.Context) (splits []worker.Split, err error) {
		r, err := j.pool.callAlone(ctx, idle, request{Op: "discover", Operator: stage.Name})
		if err != nil {
			return nil, err
		}
		for _, s := range r.Splits {
			splits = append(splits, worker.Split{ID: s.ID, Data: []byte(s.Data), Endless: s.Endless, After: s.After})
		}
		return splits, nil
	}
	open := func(attempt context.Context, t *worker.Task) (worker.SourceHandler[record], error) {
		p, leave, err := j.pool.join(t)
		read := func(ctx context.Context, r *worker.Reader[record]) error {
			split := &splitJSON{
				ID:      r.Split.ID,
				Data:    string(r.Split.Data),
				Endless: r.Split.Endless,
				After:   r.Split.After,
			}
			// Only the reply names the reader, so a pause of the split must not cut this call short.
			started, err := p.call(attempt, request{Op: "start", Operator: stage.Name, Split: split}, r.Start)
			if err != nil {
				return err
			}
			defer func() { _, _ = p.send(request{Op: "stop", Reader: started.id}, nil, nil) }()
			return j.readSplit(ctx, stage, p, started.id, r)
		}
		return worker.SourceHandler[record]{Read: read, Close: leave}, err
	}
	return worker.Source[record]{Discover: discover, Every: stage.Every.duration(), Open: open}
}

func (j *job) readSplit(ctx context.Context, stage *stagePlan, p *process, id uint32, r *worker.Reader[record]) error {
	var records []record
	for ended := false; ; {
		if err := j.hold.wait(ctx); err != nil || ended {
			return err
		}
		batch, err := p.call(ctx, request{Op: "read", Operator: stage.Name, Reader: id})
		if err != nil {
			return err
		}
		if records, err = stage.appendRecords(records[:0], batch); err != nil {
			return err
		}
		if batch.Position != "" {
			batch.count(r.Task, r.Count)
			if err := r.Emit(ctx, []byte(batch.Position), records...); err != nil {
				return err
			}
			j.hold.passed(1)
		}
		ended = batch.Ended
	}
}

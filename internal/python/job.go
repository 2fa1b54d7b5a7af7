package python

import (
	"context"
	"errors"
	"fmt"

	"github.com/coordd/coordd/connector/file"
	"github.com/coordd/coordd/worker"
)

// record is what a stage emits, for one of its exits.
type record struct {
	exit int
	// key is the JSON text of the key, on a keyed edge.
	key  string
	data []byte
	// batch is set on the first of a batch's records for a Python sink. Those have no data: they wait in the process.
	batch uint32
}

type stream = worker.Stream[record]

// job is a plan as a job of the SDK.
type job struct {
	*worker.Job
	plan *plan
	pool *pool
	hold *hold

	properties []worker.Property
	fileSinks  []*file.Sink
	// edges has the keyed exits by name.
	edges map[string]stream
}

// build checks every outside system, so that a mistake shows before a job is created.
func build(ctx context.Context, p *plan, s *spawner, h *hold) (*job, error) {
	processes := &pool{
		spawner: s, byAttempt: map[string]*sharedProcess{}, neverRetry: p.MaxFailures != nil && *p.MaxFailures == 0,
	}
	j := &job{plan: p, pool: processes, hold: h, edges: map[string]stream{}}
	// The spec holds the connectors' properties, so nothing can be added to the job until all of them are open.
	var additions []func()
	for _, stage := range p.Stages {
		add, err := j.openStage(ctx, stage)
		if err != nil {
			return nil, err
		}
		additions = append(additions, add)
	}
	j.Job = worker.NewJob(p.spec(j.properties))
	for _, add := range additions {
		add()
	}
	return j, nil
}

// openStage returns what adds the stage and its exits to the job.
func (j *job) openStage(ctx context.Context, stage *stagePlan) (add func(), err error) {
	var source worker.Source[record]
	switch {
	case stage.Keyed != nil:
		j.properties = append(j.properties,
			worker.Property{Name: stage.Name + " record codec", Value: stage.Keyed.RecordCodec},
			worker.Property{Name: stage.Name + " state codec", Value: stage.Keyed.StateCodec})
	case stage.Read != nil:
		if source, err = j.connectorSource(ctx, stage); err != nil {
			return nil, fmt.Errorf("%s: %w", stage.Name, err)
		}
	default:
		source = j.pythonSource(stage)
	}
	exits := stage.Exits
	if stage.Rejects != nil {
		exits = append(exits[:len(exits):len(exits)], *stage.Rejects)
	}
	sinks := make([]worker.Sink[record], len(exits))
	for i, exit := range exits {
		if exit.Write != nil {
			if sinks[i], err = j.connectorSink(ctx, exit); err != nil {
				return nil, fmt.Errorf("%s: %w", exit.Name, err)
			}
		} else if !exit.Keyed {
			sinks[i] = j.pythonSink(exit.Name)
		}
		sinks[i].KeyGroups = j.plan.KeyGroups
	}
	return func() {
		var all stream
		if stage.Keyed != nil {
			all = j.addKeyed(stage)
		} else {
			source.Parallelism, source.KeyGroups = stage.Parallelism, j.plan.KeyGroups
			all = worker.AddSource(j.Job, stage.Name, source)
		}
		for i, exit := range exits {
			own := all
			if len(exits) > 1 {
				own = worker.Add(all, exit.Name+".select", j.selectExit(i))
			}
			if exit.Keyed {
				j.edges[exit.Name] = own
			} else {
				worker.Add(own, exit.Name, sinks[i])
			}
		}
	}, nil
}

// selectExit passes on the records of one exit.
func (j *job) selectExit(exit int) worker.Operator[record, record] {
	open := func(_ context.Context, _ *worker.Task, out *worker.Output[record]) (worker.Handler[record], error) {
		return worker.Handler[record]{Process: func(ctx context.Context, r record) error {
			if r.exit != exit {
				return nil
			}
			return out.Emit(ctx, r)
		}}, nil
	}
	return worker.Operator[record, record]{KeyGroups: j.plan.KeyGroups, Open: open}
}

// finish removes the staging of a job that has finished.
func (j *job) finish(ctx context.Context, last worker.Status) (err error) {
	for _, sink := range j.fileSinks {
		err = errors.Join(err, sink.Finish(ctx, last))
	}
	return err
}

// appendRecords appends the records that a reply has for the stage's exits.
func (s *stagePlan) appendRecords(records []record, r *reply) ([]record, error) {
	if len(r.Sizes) != len(s.Exits) {
		return nil, errMalformed
	}
	parts := r.parts
	nextColumn := func(size int) (values [][]byte, err error) {
		if len(parts) == 0 {
			return nil, errMalformed
		}
		values, err = cut(parts[0], size)
		parts = parts[1:]
		return values, err
	}
	for i, exit := range s.Exits {
		size := r.Sizes[i]
		if size <= 0 {
			continue
		}
		if !exit.Keyed && exit.Write == nil {
			records = append(records, record{exit: i, batch: r.id})
			for range size - 1 {
				records = append(records, record{exit: i})
			}
			continue
		}
		var keys [][]byte
		var err error
		if exit.Keyed {
			if keys, err = nextColumn(size); err != nil {
				return nil, err
			}
		}
		values, err := nextColumn(size)
		if err != nil {
			return nil, err
		}
		for n, value := range values {
			made := record{exit: i, data: value}
			if keys != nil {
				made.key = string(keys[n])
			}
			records = append(records, made)
		}
	}
	return records, nil
}

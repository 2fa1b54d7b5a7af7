// Sessions follows a directory of click logs, and writes a line for each session of a user: clicks with no long gap
// between their arrivals. Lines that are not clicks go to another directory.
//
//	coordd serve --dev &
//	mkdir clicks && echo '{"user": "ann", "page": "/"}' >>clicks/today.log
//	go run ./examples/sessions -gap 5s
//	cat sessions/*
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/coordd/coordd/connector/file"
	"github.com/coordd/coordd/worker"
)

var (
	name    = flag.String("job", "sessions", "the job's name")
	in      = flag.String("in", "clicks", "the directory of logs to follow")
	out     = flag.String("out", "sessions", "the directory for sessions")
	rejects = flag.String("rejects", "rejects", "the directory for lines that are not clicks")
	gap     = flag.Duration("gap", 30*time.Minute, "the time without a click that ends a session")
)

type click struct {
	User string `json:"user"`
	Page string `json:"page"`
}

type session struct {
	User     string    `json:"user"`
	Began    time.Time `json:"began"`
	Clicks   int       `json:"clicks"`
	LastPage string    `json:"last_page"`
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
	logs, inErr := file.OpenSource(ctx, file.SourceConfig{URL: *in, Follow: true})
	good, outErr := file.OpenSink(ctx, file.SinkConfig{URL: *out})
	bad, rejectsErr := file.OpenSink(ctx, file.SinkConfig{URL: *rejects})
	if err := errors.Join(inErr, outErr, rejectsErr); err != nil {
		return nil, err
	}
	job := worker.NewJob(worker.JobSpec{Name: *name})
	clicks, rejected := worker.AddTryMap(worker.AddSource(job, "logs", logs), "parse", parse)
	worker.Add(worker.AddMap(rejected, "explain", explain), "rejects", bad.Records())
	worker.Add(worker.AddMap(addSessions(clicks), "format", format), "files", good.Records())
	return job, nil
}

func parse(line file.Record) (c click, err error) {
	if err = json.Unmarshal(line.Data, &c); err == nil && c.User == "" {
		err = errors.New("it names no user")
	}
	return c, err
}

func explain(r worker.Rejected[file.Record]) file.Record {
	return file.Record{Data: fmt.Appendf(nil, "%q at byte %d: %s", r.Record.File, r.Record.Offset, r.Error)}
}

func format(s session) file.Record {
	line, _ := json.Marshal(s) // a session always has an encoding
	return file.Record{Data: line}
}

func addSessions(clicks worker.Stream[click]) worker.Stream[session] {
	byUser := clicks.KeyBy(func(c click) string { return c.User }, worker.JSONCodec[click]())
	return worker.Add(byUser, "sessions", worker.Operator[click, session]{Parallelism: 2, Open: openSessions})
}

// openSessions keeps each user's open session, and a timer that every click pushes back.
func openSessions(ctx context.Context, t *worker.Task, out *worker.Output[session]) (worker.Handler[click], error) {
	open, mapErr := worker.OpenMap(ctx, t, "open", worker.JSONCodec[session]())
	ends, timersErr := worker.OpenTimers(ctx, t, "ends", func(ctx context.Context, user string, _ time.Time) error {
		s, _, err := open.Get(user)
		if err != nil {
			return err
		}
		return errors.Join(open.Delete(user), out.Emit(ctx, s))
	})
	return worker.Handler[click]{Process: func(_ context.Context, c click) error {
		s, isOpen, err := open.Get(c.User)
		if err != nil {
			return err
		}
		if !isOpen {
			s = session{User: c.User, Began: t.Now()}
		}
		s.Clicks, s.LastPage = s.Clicks+1, c.Page
		return errors.Join(open.Put(c.User, s), ends.After(c.User, *gap))
	}}, errors.Join(mapErr, timersErr)
}

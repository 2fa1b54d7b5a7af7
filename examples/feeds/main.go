// Feeds pages through an API, drops the items that it has seen within a day, and writes the rest to files in ./items.
// GET http://$FEEDS_API/FEED?after=CURSOR must give a JSON array of items, and the next cursor in the header Next.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/coordd/coordd/connector/file"
	"github.com/coordd/coordd/worker"
)

type item struct{ ID, Text string }

func main() {
	sink, err := file.OpenSink(context.Background(), file.SinkConfig{URL: "items"})
	if err == nil {
		err = newJob(sink).Run(context.Background(), worker.Config{})
	}
	if err != nil {
		log.Fatal(err)
	}
}

func newJob(sink *file.Sink) *worker.Job {
	feeds := []worker.Split{{ID: "news", Endless: true}, {ID: "sport", Endless: true}} // endless: read side by side
	list := func(context.Context) ([]worker.Split, error) { return feeds, nil }
	job := worker.NewJob(worker.JobSpec{Name: "feeds"})
	items := worker.AddSource(job, "api", worker.Source[item]{Discover: list, Read: read})
	byID := items.KeyBy(func(it item) string { return it.ID }, worker.JSONCodec[item]())
	worker.Add(worker.Add(byID, "fresh", worker.Operator[item, file.Record]{Open: fresh}), "files", sink.Records())
	return job
}

// read pages through one feed, up to its first empty page. After a 429 or any other failure, only this feed waits.
func read(ctx context.Context, r *worker.Reader[item]) error {
	for host, cursor := os.Getenv("FEEDS_API"), string(r.Start); ; {
		u := url.URL{Scheme: "http", Host: host, Path: "/" + r.Split.ID, RawQuery: "after=" + url.QueryEscape(cursor)}
		resp, err := (&http.Client{Timeout: time.Minute}).Do((&http.Request{URL: &u}).WithContext(ctx))
		if err != nil {
			return worker.Passing(err, 0)
		}
		var page []item
		err = errors.Join(json.NewDecoder(resp.Body).Decode(&page), resp.Body.Close())
		if cursor = resp.Header.Get("Next"); err != nil || resp.StatusCode != http.StatusOK {
			return worker.Passing(errors.Join(errors.New(resp.Status), err), 0)
		}
		if err := r.Emit(ctx, []byte(cursor), page...); err != nil || len(page) == 0 {
			return err
		}
	}
}

func fresh(ctx context.Context, t *worker.Task, out *worker.Output[file.Record]) (worker.Handler[item], error) {
	seen, err := worker.OpenExpiringMap(ctx, t, "seen", worker.BytesCodec(), 24*time.Hour)
	return worker.Handler[item]{Process: func(ctx context.Context, it item) error {
		if _, repeat, err := seen.Get(it.ID); repeat || err != nil {
			return err
		}
		line, err := json.Marshal(it)
		return errors.Join(err, seen.Put(it.ID, nil), out.Emit(ctx, file.Record{Data: line}))
	}}, err
}

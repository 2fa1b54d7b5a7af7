package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coordd/coordd/connector/file"
	"github.com/coordd/coordd/examples/internal/exampletest"
	"github.com/coordd/coordd/server/servertest"
	"github.com/coordd/coordd/worker"
	"github.com/coordd/coordd/worker/workertest"
)

func TestARepeatIsDroppedForADay(t *testing.T) {
	h := workertest.StartOperator(t, func(in worker.Stream[item]) worker.Stream[string] {
		byID := in.KeyBy(func(it item) string { return it.ID }, worker.JSONCodec[item]())
		records := worker.Add(byID, "fresh", worker.Operator[item, file.Record]{Open: fresh})
		return worker.AddMap(records, "text", func(r file.Record) string { return string(r.Data) })
	})
	h.Send(item{"1", "first"}, item{"1", "repeat"})
	h.Checkpoint()
	h.Crash()
	h.Advance(23 * time.Hour)
	h.Send(item{"1", "late repeat"})
	h.Advance(2 * time.Hour)
	h.Send(item{"1", "next day"})
	if got := h.Records(); !slices.Equal(got, []string{`{"ID":"1","Text":"first"}`, `{"ID":"1","Text":"next day"}`}) {
		t.Fatal(got)
	}
}

// The feed "news" has the items 0 to 29, and "sport" has 20 to 49. Sport answers 429 after its first page, until the
// test lifts its limit.
func TestOneFeedWaitsAloneAndAFailoverRepeatsNothing(t *testing.T) {
	var lifted atomic.Bool
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		after, _ := strconv.Atoi(r.FormValue("after"))
		first := map[string]int{"/news": 0, "/sport": 20}[r.URL.Path]
		if r.URL.Path == "/sport" && after > 0 && !lifted.Load() {
			http.Error(w, "slow down", http.StatusTooManyRequests)
			return
		}
		page := []item{}
		for ; after < 30 && len(page) < 5; after++ {
			page = append(page, item{ID: fmt.Sprintf("%02d", first+after)})
		}
		w.Header().Set("Next", strconv.Itoa(after))
		_ = json.NewEncoder(w).Encode(page)
	}))
	defer api.Close()
	t.Setenv("FEEDS_API", api.Listener.Addr().String())
	out := t.TempDir()
	sink, err := file.OpenSink(t.Context(), file.SinkConfig{URL: out})
	if err != nil {
		t.Fatal(err)
	}

	c := servertest.Start(t, servertest.Config{})
	w := c.Run(newJob(sink))
	exampletest.Await(t, out, func() { c.Checkpoint("feeds") }, exampletest.AtLeast(30))
	c.FailTask("feeds", "fresh", 0)
	c.ChangeLeader()
	lifted.Store(true)
	if err := w.Wait(); err != nil {
		t.Fatal(err)
	}
	var want []string
	for id := range 50 {
		want = append(want, fmt.Sprintf(`{"ID":"%02d","Text":""}`, id))
	}
	if got := exampletest.Lines(t, out); !slices.Equal(got, want) {
		t.Fatal(got)
	}
}

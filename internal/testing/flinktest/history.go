package flinktest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/coordd/coordd/internal/harness"
)

// logSettings start each line with its time in milliseconds.
const logSettings = `rootLogger.level=INFO
rootLogger.appenderRef.c.ref=C
appender.c.name=C
appender.c.type=Console
appender.c.layout.type=PatternLayout
appender.c.layout.pattern=%d{UNIX_MILLIS} %p %c{1} %m%n
`

// Kind is something that a JobManager logs.
type Kind string

// The kinds of event. Those about a checkpoint have its ID.
const (
	Started          Kind = "a JobManager's start"
	Granted          Kind = "a grant of leadership"
	Deposed          Kind = "the end of a grant"
	Triggered        Kind = "a triggered checkpoint"
	Completed        Kind = "a completed checkpoint"
	FailedCheckpoint Kind = "a failed checkpoint"
	Restored         Kind = "a restore"
	Interrupted      Kind = "an interruption of a job"
	Ended            Kind = "the end of a job"
)

var patterns = map[Kind]*regexp.Regexp{
	Started:   regexp.MustCompile(`Starting resource manager service`),
	Granted:   regexp.MustCompile(`(?P<url>http://\S+) was granted leadership`),
	Deposed:   regexp.MustCompile(`This JobManager no longer leads \S+ with token`),
	Triggered: regexp.MustCompile(`Triggering checkpoint (?P<id>\d+) `),
	Completed: regexp.MustCompile(
		`Completed checkpoint (?P<id>\d+) .*checkpointDuration=(?P<ms>\d+) ms, finalizationTime=(?P<ms>-?\d+) ms`),
	FailedCheckpoint: regexp.MustCompile(`Failed to trigger|Decline checkpoint|expired before completing`),
	Restored:         regexp.MustCompile(`Restoring job \w+ from \w+ (?P<id>\d+) |No checkpoint found during restore`),
	Interrupted:      regexp.MustCompile(`switched from state RUNNING to (RESTARTING|SUSPENDED|FAILING)`),
	Ended:            regexp.MustCompile(`reached terminal state (CANCELED|FINISHED|FAILED)`),
}

// Event is a line of a JobManager's log.
type Event struct {
	Kind Kind
	At   time.Time
	By   *harness.Process
	// ID is zero for a restore that found no checkpoint.
	ID int64
	// Took is from a checkpoint's trigger until it was stored.
	Took time.Duration
	// URL is where the JobManager that was granted leadership serves REST.
	URL string
}

// History is what a cluster's JobManagers have logged.
type History struct {
	read   map[*harness.Process]int64
	events []Event
}

func (h *History) follow(p *harness.Process) {
	if h.read == nil {
		h.read = map[*harness.Process]int64{}
	}
	h.read[p] = 0
}

// Events returns the events of a kind after a time, oldest first.
func (h *History) Events(kind Kind, after time.Time) ([]Event, error) {
	for p := range h.read {
		if err := h.readOn(p); err != nil {
			return nil, err
		}
	}
	var found []Event
	for _, e := range h.events {
		if e.Kind == kind && e.At.After(after) {
			found = append(found, e)
		}
	}
	slices.SortStableFunc(found, func(a, b Event) int { return a.At.Compare(b.At) })
	return found, nil
}

func (h *History) readOn(p *harness.Process) error {
	log, err := os.Open(p.LogPath)
	if err != nil {
		return err
	}
	defer log.Close()
	text, err := io.ReadAll(io.NewSectionReader(log, h.read[p], 1<<40))
	text = text[:bytes.LastIndexByte(text, '\n')+1]
	h.read[p] += int64(len(text))
	for line := range bytes.Lines(text) {
		if e, ok := parse(line); ok {
			e.By = p
			h.events = append(h.events, e)
		}
	}
	return err
}

func parse(line []byte) (Event, bool) {
	stamp, _, _ := bytes.Cut(line, []byte(" "))
	millis, err := strconv.ParseInt(string(stamp), 10, 64)
	if err != nil {
		return Event{}, false
	}
	for kind, pattern := range patterns {
		match := pattern.FindSubmatch(line)
		if match == nil {
			continue
		}
		e := Event{Kind: kind, At: time.UnixMilli(millis)}
		for i, name := range pattern.SubexpNames() {
			number, _ := strconv.ParseInt(string(match[i]), 10, 64) // A group that did not match is zero.
			switch name {
			case "id":
				e.ID = number
			case "ms":
				e.Took += time.Duration(number) * time.Millisecond
			case "url":
				e.URL = string(match[i])
			}
		}
		return e, true
	}
	return Event{}, false
}

// Await returns the nth event of a kind after a time, counting from 1.
func (h *History) Await(ctx context.Context, kind Kind, after time.Time, nth int) (event Event, err error) {
	err = Until(ctx, string(kind), func() (bool, error) {
		events, err := h.Events(kind, after)
		if err == nil && len(events) >= nth {
			event = events[nth-1]
			return true, nil
		}
		for p := range h.read {
			if p.Running() {
				return false, err
			}
		}
		return false, errors.New("every JobManager has ended")
	})
	return event, err
}

// CheckRestores returns an error if the cluster's one job ever went back behind a checkpoint that it had completed,
// or used an id twice. It also returns how often the job was restored from a checkpoint.
func (h *History) CheckRestores() (restores int, err error) {
	restored, err := h.Events(Restored, time.Time{})
	if err != nil {
		return 0, err
	}
	triggered := map[int64]bool{}
	for _, e := range h.events {
		if e.Kind == Triggered {
			if triggered[e.ID] {
				return 0, fmt.Errorf("checkpoint %d was triggered twice", e.ID)
			}
			triggered[e.ID] = true
		}
	}
	for _, restore := range restored {
		// A paused JobManager may log a completion late, so what counts is when the checkpoint was triggered.
		earlier := h.lastTriggered(restore.At)
		for _, e := range h.events {
			if e.Kind == Completed && e.ID > restore.ID && e.ID <= earlier {
				return 0, fmt.Errorf("%s restored checkpoint %d, though %s completed %d",
					restore.By.Name, restore.ID, e.By.Name, e.ID)
			}
		}
		if restore.ID > 0 {
			restores++
		}
	}
	return restores, nil
}

func (h *History) lastTriggered(before time.Time) (id int64) {
	for _, e := range h.events {
		if e.Kind == Triggered && e.At.Before(before) {
			id = max(id, e.ID)
		}
	}
	return id
}

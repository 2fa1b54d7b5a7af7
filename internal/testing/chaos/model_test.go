package chaos

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/anishathalye/porcupine"
)

const unknown = math.MaxInt64

func call(began, returned int64, s any) porcupine.Operation {
	return porcupine.Operation{Input: s, Call: began, Return: returned}
}

func saw(epoch, checkpoint uint64, subtasks uint32) read {
	return read{
		id:              1,
		epoch:           epoch,
		checkpoint:      checkpoint,
		checkpointEpoch: 1,
		parallelism:     [2]uint32{subtasks, firstParallelism},
	}
}

func TestOnlyLinearizableHistoriesPass(t *testing.T) {
	type calls = []porcupine.Operation
	reused, finished, recreated := saw(2, 5, 2), saw(1, 5, 2), saw(1, 5, 2)
	reused.checkpointEpoch, finished.finished, recreated.id = 2, true, 2
	for name, c := range map[string]struct {
		calls calls
		legal bool
	}{
		"a job's life": {calls{
			call(0, 1, read{}), call(2, 3, saw(1, 0, 2)), call(4, 5, below{7}), call(4, 5, completed{7}), call(6, 7, rescaled{0, 3}),
			call(8, 9, saw(2, 7, 3)), call(10, 11, deleted{}), call(12, 13, read{}),
		}, true},
		"overlapping reads in either order":   {calls{call(0, 3, saw(1, 6, 2)), call(1, 4, saw(1, 5, 2))}, true},
		"two triggers share a checkpoint":     {calls{call(0, 3, below{5}), call(0, 3, completed{5}), call(1, 4, below{5}), call(1, 4, completed{5})}, true},
		"a failed rescale takes effect late":  {calls{call(0, unknown, rescaled{0, 3}), call(1, 2, saw(1, 5, 2)), call(3, 4, saw(2, 5, 3))}, true},
		"a failed rescale never takes effect": {calls{call(0, unknown, rescaled{0, 3}), call(1, 2, saw(1, 5, 2))}, true},
		"a failed rescale is seen, then not":  {calls{call(0, unknown, rescaled{0, 3}), call(1, 2, saw(1, 5, 3)), call(3, 4, saw(1, 5, 2))}, false},
		"a confirmed rescale is lost":         {calls{call(0, 1, rescaled{0, 3}), call(2, 3, saw(1, 5, 2))}, false},
		"a confirmed checkpoint is lost":      {calls{call(0, 1, completed{6}), call(2, 3, saw(2, 5, 2))}, false},
		"a trigger returns an old checkpoint": {calls{call(0, 1, saw(1, 5, 2)), call(2, 3, below{5}), call(2, 3, completed{5})}, false},
		"a deposed leader answers":            {calls{call(0, 1, saw(2, 5, 2)), call(2, 3, saw(1, 5, 2))}, false},
		"a checkpoint id is used again":       {calls{call(0, 1, saw(1, 5, 2)), call(2, 3, reused)}, false},
		"a finished job runs again":           {calls{call(0, 1, finished), call(2, 3, saw(1, 5, 2))}, false},
		"a job vanishes":                      {calls{call(0, 1, saw(1, 5, 2)), call(2, 3, read{})}, false},
		"a job is created a second time":      {calls{call(0, 1, saw(1, 5, 2)), call(2, 3, recreated)}, false},
		"a deleted job is seen after its end": {calls{call(0, 1, deleted{}), call(2, 3, saw(1, 5, 2))}, false},
	} {
		drawing := filepath.Join(t.TempDir(), "history.html")
		if err := (&history[view]{calls: c.calls}).check(firstView, drawing); (err == nil) != c.legal {
			t.Errorf("%s: the check returned %v", name, err)
		}
		if _, err := os.Stat(drawing); (err != nil) != c.legal {
			t.Errorf("%s: only an illegal history is drawn, and the drawing's state is %v", name, err)
		}
	}
}

func TestOnlyAFencedElectionPasses(t *testing.T) {
	type calls = []porcupine.Operation
	first, maybe := wrote{register: register{1, "a"}}, wrote{register{1, "b"}, true}
	for name, c := range map[string]struct {
		calls calls
		legal bool
	}{
		"a write overlaps the next grant": {calls{call(0, 3, first), call(1, 2, granted{2}), call(4, 5, recordRead{"a"})}, true},
		"an unanswered write is lost":     {calls{call(0, unknown, maybe), call(1, 2, recordRead{""})}, true},
		"a deposed holder writes":         {calls{call(0, 1, granted{2}), call(2, 3, first)}, false},
		"a confirmed write is lost":       {calls{call(0, 1, first), call(2, 3, recordRead{""})}, false},
		"an unanswered write lands after the next holder's read": {calls{
			call(0, unknown, maybe), call(1, 2, granted{2}), call(3, 4, recordRead{""}), call(5, 6, recordRead{"b"}),
		}, false},
	} {
		err := (&history[register]{calls: c.calls}).check(register{}, filepath.Join(t.TempDir(), "history.html"))
		if (err == nil) != c.legal {
			t.Errorf("%s: the check returned %v", name, err)
		}
	}
}

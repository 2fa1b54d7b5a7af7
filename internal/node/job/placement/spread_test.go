package placement

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/format"
	"github.com/coordd/coordd/internal/model/graph"
	"github.com/coordd/coordd/internal/node/job/roster"
	"github.com/coordd/coordd/internal/node/job/tasks"
)

func TestPlacementIsEvenAndStable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		declared := &api.JobSpec{Name: "j"}
		for i, n := range rapid.SliceOfN(rapid.Uint32Range(1, 20), 1, 5).Draw(t, "parallelisms") {
			declared.Operators = append(declared.Operators,
				&api.OperatorSpec{Name: fmt.Sprint("op", i), Parallelism: n})
		}
		spec, _ := graph.Normalize(declared)
		table := tasks.NewTable(&api.JobRecord{Spec: spec}, format.Highest)
		workers := make([]*roster.Worker, rapid.IntRange(1, 7).Draw(t, "workers"))
		for i := range workers {
			workers[i] = new(roster.Worker)
		}
		old := map[tasks.Key]*roster.Worker{}
		for _, task := range table.All() {
			if i := rapid.IntRange(-1, len(workers)-1).Draw(t, "old home"); i >= 0 {
				old[task.Key] = workers[i]
			}
		}
		homes := spreadTasks(table, workers, old)
		again := spreadTasks(table, workers, homes)
		counts := map[string]map[*roster.Worker]int{"": {}}
		for _, task := range table.All() {
			if homes[task.Key] == nil || again[task.Key] != homes[task.Key] {
				t.Fatalf("%v has no home, or moves again", task.Key)
			}
			if counts[task.Key.Head] == nil {
				counts[task.Key.Head] = map[*roster.Worker]int{}
			}
			counts[task.Key.Head][homes[task.Key]]++
			counts[""][homes[task.Key]]++
		}
		for head, count := range counts {
			for _, a := range workers {
				for _, b := range workers {
					if count[a] > count[b]+1 {
						t.Fatalf("chain %q: %d tasks against %d", head, count[a], count[b])
					}
				}
			}
		}
	})
}

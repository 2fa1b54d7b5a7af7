package checkpoint_test

import (
	"fmt"

	"github.com/coordd/coordd/checkpoint"
)

// A task reads two inputs. The first passes barrier 1 early, so its record "c" waits until the
// snapshot is taken.
func ExampleAligner() {
	inputs := [][]any{
		{checkpoint.Barrier{ID: 1}, "c"},
		{"a", "b", checkpoint.Barrier{ID: 1}, "d"},
	}
	aligner := checkpoint.NewAligner(checkpoint.AlignerConfig{Inputs: len(inputs)})

	var seen []string
	for len(inputs[0])+len(inputs[1]) > 0 {
		for i, queue := range inputs {
			if len(queue) == 0 || aligner.Held(i) {
				continue
			}
			inputs[i] = queue[1:]
			switch next := queue[0].(type) {
			case string:
				seen = append(seen, next)
			case checkpoint.Barrier:
				for _, d := range aligner.Barrier(i, next) {
					if d.Decline != nil {
						fmt.Println("decline", d.Barrier.ID, d.Decline)
					} else {
						fmt.Println("snapshot", d.Barrier.ID, seen)
					}
				}
			}
		}
	}
	fmt.Println("end", seen)
	// Output:
	// snapshot 1 [a b]
	// end [a b c d]
}

// An upstream task that hears of an abort in time sends no barrier. The same notice frees the task
// that was waiting for it.
func ExampleAligner_Abort() {
	aligner := checkpoint.NewAligner(checkpoint.AlignerConfig{Inputs: 2})
	aligner.Barrier(0, checkpoint.Barrier{ID: 7})
	fmt.Println(aligner.Held(0))
	aligner.Abort(7, 8)
	fmt.Println(aligner.Held(0))
	// Output:
	// true
	// false
}

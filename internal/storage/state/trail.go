package state

import "iter"

// trailBlock is the most elements in one block of a trail.
const trailBlock = 4096

// trail is a list that only grows. It does so block by block, since a slice of millions of elements
// would stop the task each time that it was copied to grow.
type trail[T any] struct{ blocks [][]T }

func (t *trail[T]) add(element T) {
	last := len(t.blocks) - 1
	if last < 0 {
		t.blocks, last = append(t.blocks, nil), 0 // the first block starts small, as most trails stay
	} else if len(t.blocks[last]) == trailBlock {
		t.blocks, last = append(t.blocks, make([]T, 0, trailBlock)), last+1
	}
	t.blocks[last] = append(t.blocks[last], element)
}

func (t *trail[T]) all() iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, block := range t.blocks {
			for _, element := range block {
				if !yield(element) {
					return
				}
			}
		}
	}
}

// memory returns the bytes that it takes.
func (t *trail[T]) memory() (size int64) {
	for _, block := range t.blocks {
		size += arraySize(block)
	}
	return size
}

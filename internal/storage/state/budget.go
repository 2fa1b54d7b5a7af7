package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/dustin/go-humanize"
)

// ErrOverBudget is wrapped by the error for state that has outgrown its worker's Budget.
var ErrOverBudget = errors.New("the worker's state is over its budget")

// statesNamed is how many of the largest states that error lists.
const statesNamed = 5

// Budget limits the memory that the state of all attempts of one worker takes.
type Budget struct {
	limit int64

	mu       sync.Mutex
	total    int64
	accounts map[*Account]bool
}

// NewBudget returns a budget of so many bytes. For 0 it returns nil, which limits nothing.
func NewBudget(limit int64) *Budget {
	if limit == 0 {
		return nil
	}
	return &Budget{limit: limit, accounts: map[*Account]bool{}}
}

// Account is one attempt's part of a Budget.
type Account struct {
	budget *Budget
	ctx    context.Context
	fail   func(error) error
	sizes  map[stateID]int64 // guarded by the budget's lock
}

// Open returns an account that counts until ctx ends. When its state grows past the budget, it calls
// fail, which must end the attempt, and passes on the error that fail returns.
func (b *Budget) Open(ctx context.Context, fail func(error) error) *Account {
	if b == nil {
		return nil
	}
	a := &Account{budget: b, ctx: ctx, fail: fail, sizes: map[stateID]int64{}}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accounts[a] = true
	context.AfterFunc(ctx, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.close(a)
	})
	return a
}

func (b *Budget) close(a *Account) {
	for _, size := range a.sizes {
		b.total -= size
	}
	clear(a.sizes)
	delete(b.accounts, a)
}

// set notes the size of a state, and returns an error if it has grown and the budget is exceeded.
func (b *Budget) set(a *Account, id stateID, size int64) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.accounts[a] {
		return nil
	}
	growth := size - a.sizes[id]
	a.sizes[id] = size
	if b.total += growth; growth <= 0 || b.total <= b.limit {
		return nil
	}
	// An attempt that has just ended must not count against its successor, and Open closes it only soon after.
	for other := range b.accounts {
		if other.ctx.Err() != nil {
			b.close(other)
		}
	}
	if b.total <= b.limit {
		return nil
	}
	return fmt.Errorf("%w of %s: it takes %s, with %s; raise the budget, add workers, or keep less state",
		ErrOverBudget, humanize.IBytes(uint64(b.limit)), humanize.IBytes(uint64(b.total)), b.largest())
}

// largest lists the largest states, each summed over its subtasks.
func (b *Budget) largest() string {
	sizes := map[stateID]int64{}
	for a := range b.accounts {
		for id, size := range a.sizes {
			sizes[id] += size
		}
	}
	ids := slices.SortedFunc(maps.Keys(sizes), func(x, y stateID) int { return cmp.Compare(sizes[y], sizes[x]) })
	var lines []string
	for _, id := range ids[:min(len(ids), statesNamed)] {
		lines = append(lines,
			fmt.Sprintf("%s in state %q of operator %q", humanize.IBytes(uint64(sizes[id])), id.state, id.operator))
	}
	return strings.Join(lines, ", ")
}

// charge tells the budget the size of a state. It is safe on any goroutine.
func (op *Operator) charge(state string, size int64) error {
	a := op.keeper.cfg.Account
	if a == nil {
		return nil
	}
	if err := a.budget.set(a, stateID{op.name, state}, size); err != nil {
		return a.fail(err)
	}
	return nil
}

// audit tells the budget the Map's size. Put calls it again when the log has grown by a 32nd, within bounds.
func (m *Map) audit() error {
	if m.op.keeper.cfg.Account == nil {
		m.nextAudit = math.MaxInt64
		return nil
	}
	m.nextAudit = m.log.head + min(max(m.log.size()/32, minChunk), maxChunk)
	return m.op.charge(m.name, m.memory())
}

// memory returns the bytes that the Map takes, with what it keeps for a rollback.
func (m *Map) memory() int64 {
	var size int64
	for i := range m.indexes {
		size += arraySize(m.indexes[i].slots)
	}
	// The marks share chunks with each other and with the log. Each counts where it first appears.
	counted := int64(-1)
	count := func(chunks []chunk) {
		for _, c := range chunks {
			if c.offset <= counted {
				continue
			}
			counted = c.offset
			if size += arraySize(c.data); c.queue != nil {
				size += arraySize(c.queue.entries)
			}
		}
	}
	for _, k := range m.marks {
		size += k.displaced.memory() + k.dequeued.memory()
		count(k.log.chunks)
	}
	count(m.log.chunks)
	return size
}

func arraySize[T any](s []T) int64 {
	var element T
	return int64(cap(s)) * int64(unsafe.Sizeof(element))
}

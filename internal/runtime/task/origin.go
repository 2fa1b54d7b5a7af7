package task

import (
	"fmt"
	"strings"

	"github.com/coordd/coordd/internal/model/steering"
)

// Origin is what is known of where a record came from. A source's chain knows the split, and a chain behind a keyed
// edge knows the key.
type Origin struct {
	// Split is empty if it is not known.
	Split string
	// The record is number Record, from 1, of the Emit that moves the split from After to Position.
	Record          uint
	After, Position []byte
	// Advice, if set, says how to get past the record.
	Advice string

	Key   string
	Keyed bool
}

// originator works out the origin of the record at hand. That is put off until someone asks, as few records fail.
type originator interface{ origin() Origin }

func (o *Origin) origin() Origin { return *o }

// Wrap names the origin in an error.
func (o Origin) Wrap(err error) error {
	var text strings.Builder
	if o.Keyed {
		fmt.Fprintf(&text, "key %.200q: ", o.Key)
	}
	if o.Split != "" {
		fmt.Fprintf(&text, "split %.200q, record %d between the positions %.200q and %.200q: ",
			steering.Text([]byte(o.Split)), o.Record, steering.Text(o.After), steering.Text(o.Position))
	}
	if o.Advice != "" {
		return fmt.Errorf("%s%w\n%s", text.String(), err, o.Advice)
	}
	return fmt.Errorf("%s%w", text.String(), err)
}

// Origin returns the origin of the record at hand, which the caller may keep.
func (s *Subtask) Origin() Origin {
	if s.chain.origin == nil {
		return Origin{}
	}
	return s.chain.origin.origin()
}

// Key is the key of Origin, and spares the work of describing a split.
func (s *Subtask) Key() (key string, ok bool) {
	switch o := s.chain.origin.(type) {
	case *Origin, *input:
		origin := o.origin()
		return origin.Key, origin.Keyed
	}
	return "", false
}

// SetKey names the key of the timer that is firing.
func (s *Subtask) SetKey(key string) {
	c := s.chain
	c.timerOrigin, c.origin = Origin{Key: key, Keyed: true}, &c.timerOrigin
}

// WithOrigin runs emit, whose records come from o and not from the record at hand.
func (s *Subtask) WithOrigin(o Origin, emit func() error) error {
	outer := s.chain.origin
	s.chain.origin = &o
	err := emit()
	s.chain.origin = outer
	return err
}

// FailRecord is Fail for an error that the record at hand has caused, and names that record.
func (s *Subtask) FailRecord(err error) error {
	if s.life.ctx.Err() == nil {
		_ = s.Fail(s.Origin().Wrap(err))
	}
	return err
}

// blame fails the attempt in the name of the operator that a panic has cut short, if there is one.
func (c *chain) blame(err error) {
	if c.inside != nil {
		_ = c.inside.FailRecord(err)
	}
}

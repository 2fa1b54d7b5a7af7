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

// SetOrigin gives the origin of what the running callback emits next. It is for callbacks other than Process.
func (s *Subtask) SetOrigin(o Origin) { s.chain.givenOrigin, s.chain.origin = o, &s.chain.givenOrigin }

// SetKey is SetOrigin for the timer of a key.
func (s *Subtask) SetKey(key string) { s.SetOrigin(Origin{Key: key, Keyed: true}) }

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

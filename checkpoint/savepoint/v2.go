package savepoint

import "github.com/coordd/coordd/api"

// Version 2 is version 1, then the job's timeouts, the rest of each input, and the split orders. Its lists may be
// longer, so that it holds whatever a job can: the smallest record takes 2 bytes of a checkpoint, and so does the
// smallest committable of an outbox.
var version2 = layout{number: 2, fields: savepointV2, maxElements: 1 << 22, maxCommittables: 1 << 26}

func savepointV2(c *codec, sp *api.Savepoint) {
	savepointV1(c, sp)
	if spec := sp.Spec; spec != nil {
		optional(c, &spec.CommitTimeout, durationV1)
		optional(c, &spec.DiscoverTimeout, durationV1)
		optional(c, &spec.WorkerTimeout, durationV1)
		for _, op := range spec.Operators {
			for _, in := range op.Inputs {
				c.flag(&in.Broadcast)
				c.text(&in.Side)
			}
		}
	}
	records(c, &sp.SplitOrders, splitOrderV2)
}

func splitOrderV2(c *codec, o *api.SplitOrder) {
	number(c, &o.Number)
	number(c, &o.Kind)
	c.text(&o.Operator)
	c.bytes(&o.Split)
	optionalBytes(c, &o.From)
	c.bytes(&o.To)
	c.text(&o.By)
	number(c, &o.UnixMicros)
	number(c, &o.State)
	number(c, &o.Checkpoint)
	optionalBytes(c, &o.At)
}

// optionalBytes keeps nil apart from empty.
func optionalBytes(c *codec, v *[]byte) {
	present := *v != nil
	if c.flag(&present); !present {
		return
	}
	if c.reading {
		*v = []byte{}
	}
	c.bytes(v)
}

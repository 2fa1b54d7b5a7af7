package leader

import (
	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/model/format"
	"github.com/coordd/coordd/internal/model/refusal"
)

// checkKnown refuses a message with a field that this node does not know. Its sender is of a newer release, and
// counts on a setting that the node would silently ignore. Every request that changes something passes through here.
func checkKnown(m proto.Message) error {
	if field := format.Unknown(m); field != "" {
		return refusal.New(refusal.Invalid,
			"the leader does not know %s, and will not ignore it; upgrade the nodes, or leave that field unset", field)
	}
	return nil
}

// checkStored is checkKnown for those of a worker's messages whose content goes into the log. In the others, a
// worker uses only what the welcome's features offer, or what the leader can safely ignore.
func checkStored(messages []*api.WorkerMessage) error {
	for _, m := range messages {
		var err error
		switch body := m.Body.(type) {
		case *api.WorkerMessage_Ack_:
			err = checkKnown(body.Ack)
		case *api.WorkerMessage_Committed_:
			err = checkKnown(body.Committed)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

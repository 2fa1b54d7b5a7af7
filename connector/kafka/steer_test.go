package kafka

import (
	"crypto/rand"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/client"
)

func TestAPausedPartitionLosesNothingAndASeekMovesIt(t *testing.T) {
	eachBroker(t, func(t *testing.T, addr string) {
		p := newTopic(t, addr, 2)
		produce := func(partition int32, values ...string) {
			for _, value := range values {
				must(t, p.client.ProduceSync(p.ctx, &kgo.Record{Partition: partition, Value: []byte(value)}).FirstErr())
			}
		}
		produce(0, "a0")
		produce(1, "b0")
		r := p.read(p.url("group="))
		r.expect("a0", "b0")
		order := func(kind api.SplitOrder_Kind, to string) {
			r.order(kind, to)
			r.cluster.Checkpoint("read")
		}
		order(api.SplitOrder_KIND_PAUSE, "")
		produce(0, "a1", "a2", "a3")
		produce(1, "b1")
		r.expect("a0", "b0", "b1")
		order(api.SplitOrder_KIND_SEEK, "2 -1")
		order(api.SplitOrder_KIND_RESUME, "")
		r.expect("a0", "a2", "a3", "b0", "b1")
	})
}

func TestASeekPastTheEndIsNotTakenForRetention(t *testing.T) {
	eachBroker(t, func(t *testing.T, addr string) {
		p := newTopic(t, addr, 1)
		p.put(p.client, 0, "a")
		r := p.read(p.url("on_lost=skip"))
		r.expect("a")
		r.order(api.SplitOrder_KIND_SEEK, "500 -1")
		wantError(t, r.worker.Wait(), "offset 500", "beyond the end")
		r.expect("a")
	})
}

// order gives an order for the first partition.
func (r *reading) order(kind api.SplitOrder_Kind, to string) {
	r.t.Helper()
	nodes, err := client.New(client.Config{Addrs: r.cluster.Addrs()})
	must(r.t, err)
	defer nodes.Close()
	list, err := nodes.Jobs().ListSplits(r.ctx, &api.ListSplitsRequest{Job: "read"})
	must(r.t, err)
	_, err = nodes.Jobs().Operate(r.ctx, &api.OperateRequest{
		Job: "read", RequestId: rand.Text(), Kind: api.OperationKind_OPERATION_KIND_STEER,
		SplitOrder: &api.SplitOrder{Kind: kind, Split: list.Splits[0].Id, To: []byte(to)},
	})
	must(r.t, err)
}

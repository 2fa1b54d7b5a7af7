package iceberg

import (
	"context"
	"errors"
	"time"

	"github.com/coordd/coordd/connector"
	"github.com/coordd/coordd/internal/pipe/tablesink"
)

func init() { tablesink.Iceberg = sinkForPipe }

func sinkForPipe(ctx context.Context, url string, describe tablesink.Describe) (tablesink.Sink, error) {
	s, err := newSink(ctx, url, describe)
	if err != nil {
		return tablesink.Sink{}, err
	}
	return tablesink.Sink{Sink: s.operator(), NewCheck: s.newCheck}, nil
}

// newCheck puts records through a checker like the writer's, and drops their entries.
func (s *sink) newCheck(ctx context.Context) (tablesink.Check, error) {
	c := &checker{sink: s}
	return func(ctx context.Context, r connector.Record, readAt time.Time) error {
		c.readAt = readAt
		_, err := c.entriesOf(ctx, r)
		if errors.Is(err, errKey) {
			return nil // It would reject every change. The writer fails the job for it.
		}
		return s.explain(err)
	}, s.explain(c.begin(ctx))
}

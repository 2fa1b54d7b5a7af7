package task

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/internal/panics"
	"github.com/coordd/coordd/internal/runtime/splits"
)

// discovery runs a source's Discover when the enumerator asks for it, while records flow.
type discovery struct {
	source   *source
	discover func(context.Context) ([]*api.Split, error)
	forget   bool
	deadline *Deadline
	listing  listing
	// cancel ends the latest round. The chain's lock guards it.
	cancel context.CancelFunc
}

type firstKey struct{}

// FirstDiscovery returns what the enumerator said of the round that has this context, and whether it said anything.
func FirstDiscovery(ctx context.Context) (first, known bool) {
	first, known = ctx.Value(firstKey{}).(bool)
	return first, known
}

// start begins a round, and ends the one before.
func (d *discovery) start(request *api.SourceEvent_Discover) {
	if d.cancel != nil {
		d.cancel()
	}
	ctx, cancel := context.WithCancel(d.source.ctx)
	d.cancel = cancel
	if request.First != nil {
		ctx = context.WithValue(ctx, firstKey{}, *request.First)
	}
	d.source.life.spawn(func() error {
		defer cancel()
		if err := d.run(ctx, request); err != nil {
			return d.source.wrap(fmt.Errorf("discover splits: %w", err))
		}
		return nil
	})
}

// run answers a round. It returns only errors that another round would not mend.
func (d *discovery) run(ctx context.Context, request *api.SourceEvent_Discover) error {
	if d.discover == nil {
		return Fatal(errors.New("the enumerator asks for it, and the source has no Discover function"))
	}
	answer := func(page *api.SourceRequest_Discovered) {
		page.Round, page.Forget = request.Round, d.forget && page.Last && len(page.Error) == 0
		d.source.tell(&api.SourceRequest{Body: &api.SourceRequest_Discovered_{Discovered: page}})
	}
	var found []*api.Split
	err := d.deadline.Call(ctx, func(ctx context.Context) (err error) {
		found, err = d.discover(ctx)
		return err
	})
	switch {
	case ctx.Err() != nil:
		return nil
	case IsFatal(err), errors.Is(err, panics.ErrPanic), errors.Is(err, ErrGoexit):
		return err
	case err != nil:
		d.source.Log.Warn("cannot discover splits; it will be tried again", "error", err)
		answer(&api.SourceRequest_Discovered{Error: Cause(err), Last: true})
		return nil
	}
	if err := checkSplits(found); err != nil {
		return Fatal(err)
	}
	var gone []*api.Split
	var changes bool
	if request.ChangesSince != nil {
		found, gone, changes = d.listing.update(request.Round, *request.ChangesSince, found)
	}
	if d.forget {
		for page := range splits.Pages(gone) {
			ids := make([][]byte, len(page))
			for i, split := range page {
				ids[i] = split.Id
			}
			answer(&api.SourceRequest_Discovered{Gone: ids, Changes: true})
		}
	}
	if len(found) == 0 {
		answer(&api.SourceRequest_Discovered{Last: true, Changes: changes})
	}
	left := len(found)
	for page := range splits.Pages(found) {
		left -= len(page)
		answer(&api.SourceRequest_Discovered{Splits: page, Last: left == 0, Changes: changes})
	}
	return nil
}

func checkSplits(found []*api.Split) error {
	for _, split := range found {
		if len(split.Id) == 0 {
			return errors.New("a split has no ID")
		}
		if size := proto.Size(split); size > splits.MaxPage {
			return fmt.Errorf("split %.200q has %d bytes; the limit is %d: store its data elsewhere and pass the name",
				split.Id, size, splits.MaxPage)
		}
	}
	return nil
}

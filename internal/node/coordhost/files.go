package coordhost

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/coordd/coordd/api"
	"github.com/coordd/coordd/coordinator"
	"github.com/coordd/coordd/internal/storage/state"
)

// files turns a coordinator's state into pieces and back. The keeper reuses a file while its id stays
// the same, so a piece gets a new id exactly when its bytes change.
type files struct {
	config   Config
	keeper   *state.Keeper
	operator *state.Operator
	latest   map[string]state.File
}

func newFiles(config Config, inlineLimit int) *files {
	return &files{config: config, latest: map[string]state.File{}, keeper: state.NewKeeper(state.Config{
		Store: config.Store, Cluster: config.ClusterID, Job: config.JobID, InlineLimit: inlineLimit,
	})}
}

func (f *files) read(ctx context.Context, pieces []*api.Piece) (coordinator.State, error) {
	f.operator = f.keeper.Operator(f.config.Operator, state.KeyGroups{}, pieces)
	restored := coordinator.State{}
	for _, piece := range pieces {
		name := piece.GetName()
		stored, err := f.operator.Files(name)
		if err != nil {
			return nil, err
		}
		if len(stored) != 1 {
			return nil, fmt.Errorf("state %q has %d pieces instead of one: %w", name, len(stored), coordinator.ErrFatal)
		}
		data, err := stored[0].Read(ctx)
		if err != nil {
			return nil, err
		}
		// Inline bytes belong to the replicated state.
		data = slices.Clip(bytes.Clone(data))
		restored[name], f.latest[name] = data, state.File{ID: stored[0].ID, Data: data}
	}
	return restored, nil
}

// capture returns the function that writes the state, and whether that needs no storage.
func (f *files) capture(
	checkpoint uint64,
	captured coordinator.State,
) (write func(context.Context) ([]*api.Piece, error), inline bool, err error) {
	snapshot := f.keeper.Begin(checkpoint)
	latest := make(map[string]state.File, len(captured))
	for _, name := range slices.Sorted(maps.Keys(captured)) {
		file, known := f.latest[name]
		if data := captured[name]; !known || !bytes.Equal(file.Data, data) {
			if data == nil {
				data = []byte{}
			}
			file = state.File{ID: strconv.FormatUint(checkpoint, 10), Data: data}
		}
		if err := snapshot.AddFile(f.operator, name, file); err != nil {
			return nil, false, err
		}
		latest[name] = file
	}
	f.latest = latest
	snapshot.Seal()
	return func(ctx context.Context) ([]*api.Piece, error) {
		pieces, err := snapshot.Upload(ctx)
		if err != nil {
			// What cannot be deleted now is left to the sweep.
			_ = snapshot.Discard(ctx)
			return nil, err
		}
		return pieces[f.config.Operator], nil
	}, snapshot.FitsInline(), nil
}

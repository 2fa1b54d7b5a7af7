package iceberg

import (
	"context"
	"fmt"
	"slices"

	"github.com/coordd/coordd/internal/table"
)

// sourceColumns returns the columns that a table needs for the source's records, and the source's key.
func (s *sink) sourceColumns(ctx context.Context) (fields table.Schema, key []string, _ error) {
	origin, err := s.describe(ctx)
	switch {
	case err != nil:
		return nil, nil, fmt.Errorf("ask the source for its columns: %w", err)
	case s.eventsAreRows:
		return origin.Event, nil, nil
	}
	return origin.Row, origin.Key, nil
}

// createLikeSource makes the source's key the table's identifier, unless the URL names a key or Iceberg forbids its
// types. Only those columns are required, so that the source may drop NOT NULL from any other.
func (s *sink) createLikeSource(ctx context.Context) (*target, error) {
	fields, key, err := s.sourceColumns(ctx)
	if err != nil {
		return nil, err
	}
	if s.key != nil || slices.ContainsFunc(fields, func(f table.Field) bool {
		return slices.Contains(key, f.Name) && (f.Nested() || f.Kind == table.Float || f.Kind == table.Double)
	}) {
		key = nil
	}
	return s.createTable(ctx, fields, key)
}

// takeSourceTypes gives new columns the types that they have in the source, if that knows them.
func (s *sink) takeSourceTypes(ctx context.Context, inferred table.Schema) error {
	if s.describe == nil {
		return nil
	}
	fields, _, err := s.sourceColumns(ctx)
	for _, f := range fields {
		if i := slices.IndexFunc(inferred, func(g table.Field) bool { return g.Name == f.Name }); i >= 0 {
			inferred[i] = f
		}
	}
	return err
}

package iceberg

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/catalog"
	icetable "github.com/apache/iceberg-go/table"
	"github.com/cenkalti/backoff/v5"

	"github.com/coordd/coordd/connector"
	"github.com/coordd/coordd/internal/pipe/tablesink"
	"github.com/coordd/coordd/internal/table"
	"github.com/coordd/coordd/worker"
)

const (
	// defaultBufferSize is how many bytes of records a subtask, or a commit that rewrites files, collects at most.
	defaultBufferSize = 32 << 20
	// catalogPatience is how long a subtask waits for a catalog that fails, before it fails too.
	catalogPatience = time.Minute
)

// Sink returns a sink that writes to the table iceberg://CATALOG/NAMESPACE.TABLE, exactly once. A record's Value is a
// row as a JSON object, or a change event as package connector/postgres makes them. The catalog is configured as for
// PyIceberg. Sink checks the catalog and the table at once.
func Sink(ctx context.Context, url string) (worker.Sink[connector.Record], error) {
	s, err := newSink(ctx, url, nil)
	if err != nil {
		return worker.Sink[connector.Record]{}, err
	}
	return s.operator(), nil
}

type sink struct {
	options
	tables     catalog.Catalog
	secrets    secrets
	bufferSize int
	// describe is set if the records are the change events of a source that knows its types.
	describe tablesink.Describe
}

func newSink(ctx context.Context, url string, describe tablesink.Describe) (*sink, error) {
	o, err := parseURL(url)
	if err != nil {
		return nil, err
	}
	props, err := readConfig(o.catalog)
	if err != nil {
		return nil, err
	}
	s := &sink{options: o, secrets: secretsOf(props), bufferSize: defaultBufferSize, describe: describe}
	if s.tables, err = openCatalog(ctx, o.catalog, props); err != nil {
		return nil, s.secrets.hide(fmt.Errorf("open the Iceberg catalog %q: %w", o.catalog, err))
	}
	t, err := s.load(ctx)
	switch missing := isMissing(err); {
	case missing && !s.create:
		err = fmt.Errorf("%w; create it, or add create=true to the URL", err)
	case missing && s.schema != nil:
		t, err = s.createTable(ctx, s.schema, nil)
	case missing && describe != nil:
		t, err = s.createLikeSource(ctx)
	case missing:
		return s, nil // The first record says what its columns are.
	}
	if err == nil && s.key != nil {
		_, err = t.keySchema(s.key)
	}
	return s, s.explain(err)
}

func (s *sink) operator() worker.Sink[connector.Record] {
	return worker.Sink[connector.Record]{
		Open:   s.open,
		Commit: func(ctx context.Context, c *worker.Commit) error { return s.explain(s.commit(ctx, c)) },
	}
}

// explain is applied to every error that leaves the package.
func (s *sink) explain(err error) error {
	if err == nil {
		return nil
	}
	return s.secrets.hide(fmt.Errorf("the Iceberg table %s: %w", strings.Join(s.name, "."), err))
}

func isMissing(err error) bool {
	return errors.Is(err, catalog.ErrNoSuchTable) || errors.Is(err, catalog.ErrNoSuchNamespace)
}

func (s *sink) load(ctx context.Context) (*target, error) {
	t, err := s.tables.LoadTable(ctx, s.name)
	if err != nil {
		return nil, err
	}
	return newTarget(t)
}

// loadPatiently rides out a restart of the catalog, which would otherwise count as a failure of the job.
func (s *sink) loadPatiently(ctx context.Context) (*target, error) {
	t, err := backoff.Retry(ctx, func() (*icetable.Table, error) {
		t, err := s.tables.LoadTable(ctx, s.name)
		if isMissing(err) {
			return nil, backoff.Permanent(err)
		}
		return t, err
	}, backoff.WithMaxElapsedTime(catalogPatience))
	if err != nil {
		return nil, err
	}
	return newTarget(t)
}

// createTable returns the table, whether this call has made it or another worker's. The named columns identify a row.
func (s *sink) createTable(ctx context.Context, fields table.Schema, identifier []string) (*target, error) {
	var lastID int
	columns, err := icebergFields(fields, &lastID)
	if err != nil {
		return nil, worker.Fatal(err)
	}
	var identifierIDs []int
	for i, c := range columns {
		if slices.Contains(identifier, c.Name) {
			columns[i].Required, identifierIDs = true, append(identifierIDs, c.ID)
		}
	}
	schema := ice.NewSchemaWithIdentifiers(0, identifierIDs, columns...)
	spec, err := parsePartitioning(s.partitionBy, schema)
	if err != nil {
		return nil, worker.Fatal(fmt.Errorf("partition_by: %w", err))
	}
	namespaceErr := s.tables.CreateNamespace(ctx, catalog.NamespaceFromIdent(s.name), nil)
	_, createErr := s.tables.CreateTable(ctx, s.name, schema, catalog.WithPartitionSpec(&spec),
		// Without merging, each snapshot would list one manifest more than the one before.
		catalog.WithProperties(ice.Properties{"format-version": "2", icetable.ManifestMergeEnabledKey: "true"}))
	t, err := s.load(ctx)
	if isMissing(err) && createErr != nil {
		if !isMissing(createErr) {
			namespaceErr = nil
		}
		return nil, fmt.Errorf("create it: %w", errors.Join(createErr, namespaceErr))
	}
	return t, err
}

// addColumnsTo adds optional columns, and returns the table as it then is. If another writer has changed the schema
// first, the columns may still be lacking.
func (s *sink) addColumnsTo(ctx context.Context, t *target, fields table.Schema) (*target, error) {
	columns, err := icebergFields(fields, new(int))
	if err != nil {
		return nil, worker.Fatal(err)
	}
	tx := t.NewTransaction()
	update := tx.UpdateSchema(true, false)
	for _, c := range columns {
		update.AddColumn([]string{c.Name}, c.Type, "", false, nil)
	}
	if err := update.Commit(); err != nil {
		return nil, worker.Fatal(err)
	}
	sendErr := s.send(ctx, tx)
	now, err := s.loadPatiently(ctx)
	if err == nil && now.Schema().ID == t.Schema().ID {
		return nil, errors.Join(errors.New("the catalog did not add the columns "+fields.String()), sendErr)
	}
	return now, err
}

// send commits a transaction once. Its own Commit would try again on a newer snapshot, without a look at the mark.
func (s *sink) send(ctx context.Context, tx *icetable.Transaction) error {
	c, err := tx.TableCommit()
	if err == nil {
		_, _, err = s.tables.CommitTable(ctx, s.name, c.Requirements, c.Updates)
	}
	return err
}

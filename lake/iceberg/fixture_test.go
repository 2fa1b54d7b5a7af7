package iceberg

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	ice "github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/catalog"
	icetable "github.com/apache/iceberg-go/table"

	"github.com/coordd/coordd/connector"
	"github.com/coordd/coordd/worker"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// fixture is the table db.t in a new SQL catalog named lake.
type fixture struct {
	*testing.T
	*sink
	dir        string
	checkpoint uint64
}

func configure(t *testing.T) (dir string) {
	dir = t.TempDir()
	t.Setenv("HOME", dir)
	t.Setenv("PYICEBERG_HOME", dir)
	t.Setenv("PYICEBERG_CATALOG__LAKE__URI", "sqlite:///"+dir+"/catalog.db")
	t.Setenv("PYICEBERG_CATALOG__LAKE__WAREHOUSE", "file://"+dir)
	return dir
}

func tableURL(options string) string {
	return "iceberg://lake/db.t?create=true&" + strings.ReplaceAll(options, " ", "+")
}

func newFixture(t *testing.T, options string) *fixture {
	dir := configure(t)
	return &fixture{T: t, sink: must(newSink(t.Context(), tableURL(options), nil)), dir: dir}
}

func (f *fixture) table() *target { return must(f.load(f.Context())) }

// prepare writes records as one subtask would. A record is VALUE, or KEY|VALUE.
func (f *fixture) prepare(records ...string) (*worker.Commit, error) {
	w := &writer{checker: checker{sink: f.sink}, task: &worker.Task{AttemptID: "test"}}
	if t, err := f.load(f.Context()); err == nil {
		w.use(t)
	}
	for _, text := range records {
		r := connector.Record{Value: []byte(text)}
		if key, value, keyed := strings.Cut(text, "|"); keyed {
			r = connector.Record{Key: []byte(key), Value: append([]byte(nil), value...)}
		}
		if err := w.process(f.Context(), r); err != nil {
			return nil, err
		}
	}
	err := w.flush(f.Context())
	f.checkpoint++
	return &worker.Commit{Sink: "job", Checkpoint: f.checkpoint, Items: [][]byte{must(json.Marshal(w.batches))}}, err
}

func (f *fixture) publish(records ...string) *worker.Commit {
	c := must(f.prepare(records...))
	check(f.commit(f.Context(), c))
	return c
}

// rows reads the table with iceberg-go's scanner, which shares no code with the sink's reader.
func (f *fixture) rows() []string {
	_, records, err := f.table().Scan().ToArrowRecords(f.Context())
	check(err)
	var text bytes.Buffer
	for record, err := range records {
		check(err)
		check(array.RecordToJSON(record, &text))
		record.Release()
	}
	var rows []string
	for line := range bytes.Lines(text.Bytes()) {
		rows = append(rows, string(must(parseObject(line)).encode()))
	}
	slices.Sort(rows)
	return rows
}

func (f *fixture) expect(rows ...string) {
	f.Helper()
	if got := f.rows(); !slices.Equal(got, slices.Sorted(slices.Values(rows))) {
		f.Fatalf("the table holds\n%s\nand should hold\n%s", strings.Join(got, "\n"), strings.Join(rows, "\n"))
	}
}

// strays returns the files in the data directory that no snapshot holds.
func (f *fixture) strays(context.Context) (strays []string, _ error) {
	t, held := f.table(), map[string]bool{}
	files := must(storageOf(f.Context(), t.Table))
	for _, s := range t.Metadata().Snapshots() {
		for _, m := range must(s.Manifests(files)) {
			for entry, err := range m.Entries(files, true) {
				check(err)
				held[entry.DataFile().FilePath()] = true
			}
		}
	}
	err := filepath.WalkDir(
		strings.TrimPrefix(t.Location(), "file://")+"/data",
		func(path string, d fs.DirEntry, err error) error {
			if err == nil && !d.IsDir() && !held["file://"+path] {
				strays = append(strays, path)
			}
			return err
		},
	)
	return strays, err
}

func event(op, before, after string, unchanged ...string) string {
	text := fmt.Sprintf(`{"op":%q,"before":%s,"after":%s,"source":{}`, op, before, after)
	if unchanged != nil {
		text += `,"unchanged":` + string(must(json.Marshal(unchanged)))
	}
	return text + "}"
}

// restCatalog serves the part of Iceberg's REST protocol that the sink and the readers use, for the table db.t.
func restCatalog(tables catalog.Catalog) http.Handler {
	mux, name := http.NewServeMux(), []string{"db", "t"}
	route := func(pattern string, serve func(*http.Request) (any, error)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			answer, err := serve(r)
			w.Header().Set("Content-Type", "application/json")
			if err != nil {
				status, kind := http.StatusConflict, "CommitFailedException"
				if isMissing(err) {
					status, kind = http.StatusNotFound, "NoSuchTableException"
				}
				w.WriteHeader(status)
				answer = map[string]any{"error": map[string]any{"message": err.Error(), "type": kind, "code": status}}
			}
			_ = json.NewEncoder(w).Encode(answer) // The client may have been killed.
		})
	}
	describe := func(t *icetable.Table, err error) (any, error) {
		if err != nil {
			return nil, err
		}
		return map[string]any{"metadata-location": t.MetadataLocation(), "metadata": t.Metadata()}, nil
	}
	route("GET /v1/config", func(*http.Request) (any, error) {
		return map[string]any{"defaults": struct{}{}, "overrides": struct{}{}}, nil
	})
	route("POST /v1/namespaces", func(r *http.Request) (any, error) {
		return map[string]any{"namespace": name[:1]}, tables.CreateNamespace(r.Context(), name[:1], nil)
	})
	route("POST /v1/namespaces/db/tables", func(r *http.Request) (any, error) {
		var request struct {
			Schema     *ice.Schema
			Spec       *ice.PartitionSpec `json:"partition-spec"`
			Properties ice.Properties
		}
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			return nil, err
		}
		return describe(tables.CreateTable(r.Context(), name, request.Schema,
			catalog.WithPartitionSpec(request.Spec), catalog.WithProperties(request.Properties)))
	})
	route("GET /v1/namespaces/db/tables/t", func(r *http.Request) (any, error) {
		return describe(tables.LoadTable(r.Context(), name))
	})
	route("POST /v1/namespaces/db/tables/t", func(r *http.Request) (any, error) {
		var request struct {
			Requirements icetable.Requirements
			Updates      icetable.Updates
		}
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			return nil, err
		}
		metadata, location, err := tables.CommitTable(r.Context(), name, request.Requirements, request.Updates)
		return map[string]any{"metadata-location": location, "metadata": metadata}, err
	})
	return mux
}

// meddler lets a test act just before the next commit reaches the catalog, or lose its answer.
type meddler struct {
	catalog.Catalog
	before     func()
	loseAnswer bool
}

func (m *meddler) CommitTable(
	ctx context.Context, name icetable.Identifier, requirements []icetable.Requirement, updates []icetable.Update,
) (icetable.Metadata, string, error) {
	if before := m.before; before != nil {
		m.before = nil
		before()
	}
	metadata, location, err := m.Catalog.CommitTable(ctx, name, requirements, updates)
	if m.loseAnswer {
		return nil, "", errors.New("the answer is lost")
	}
	return metadata, location, err
}

package iceberg

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/coordd/coordd/connector"
	"github.com/coordd/coordd/internal/files/rows"
	"github.com/coordd/coordd/internal/pipe/tablesink"
	"github.com/coordd/coordd/internal/table"
	"github.com/coordd/coordd/worker"
)

// checker turns records into entries that fit the table. A record is refused before a checkpoint can hold it, since
// a checkpoint's records could not be mended any more.
type checker struct {
	*sink
	// target is nil until the first record creates the table.
	target *target
	// whole checks rows. partial checks keys and rows with unchanged columns, so it requires no column.
	whole, partial *table.Batch
	// Before it refuses a record, a checker loads the table again. If readAt says when the record was read, a load that
	// has begun since then will do, so that a block of misfits asks the catalog once.
	readAt, loadedAt time.Time
	// entries are those of the last record.
	entries []byte
}

// errKey is the fault of the URL or of the table, and not of one record.
var errKey = errors.New("changes cannot find their rows")

func badKey(err error) error { return worker.Fatal(fmt.Errorf("%w: %w", errKey, err)) }

// begin loads the table, unless it is yet to be created.
func (c *checker) begin(ctx context.Context) error {
	t, err := c.loadPatiently(ctx)
	if err == nil {
		c.use(t)
	} else if isMissing(err) && c.create {
		return nil
	}
	return err
}

func (c *checker) use(t *target) {
	c.target, c.whole, c.partial = t, table.NewBatch(t.fields), table.NewBatch(optional(t.fields))
}

func optional(fields table.Schema) table.Schema {
	fields = slices.Clone(fields)
	for i := range fields {
		fields[i].Required = false
	}
	return fields
}

func refuse(err error) error { return worker.Fatal(&tablesink.Misfit{Err: err}) }

// entriesOf returns a record's encoded entries, which are valid until the next call.
func (c *checker) entriesOf(ctx context.Context, r connector.Record) (_ []byte, err error) {
	c.entries, err = c.appendEntries(ctx, c.entries[:0], r)
	return c.entries, err
}

func (c *checker) appendEntries(ctx context.Context, dst []byte, r connector.Record) ([]byte, error) {
	if r.Value == nil {
		return c.appendChange(ctx, dst, "d", r.Key, object{"before": r.Key})
	}
	if !c.eventsAreRows && bytes.Contains(r.Value, []byte(`"op"`)) {
		event, _ := parseObject(r.Value) // What is no object is refused as a row.
		if len(event.pick([]string{"op", "before", "after", "source"})) == 4 {
			return c.appendChange(ctx, dst, string(bytes.Trim(event["op"], `"`)), r.Key, event)
		}
	}
	row, err := c.fit(ctx, r.Value, false)
	if err != nil {
		return nil, err
	}
	return entry{kind: kindAppend, row: row}.appendTo(dst), nil
}

func (c *checker) appendChange(
	ctx context.Context,
	dst []byte,
	op string,
	recordKey []byte,
	event object,
) ([]byte, error) {
	switch {
	case !slices.Contains([]string{"r", "c", "u", "d", "t"}, op):
		return nil, refuse(fmt.Errorf("%.20q is not the op of a change event", op))
	case (op == "t" || op == "d") && c.target == nil:
		// Another subtask may have created the table since this one looked.
		t, err := c.loadPatiently(ctx)
		if isMissing(err) {
			return dst, nil
		} else if err != nil {
			return nil, err
		}
		c.use(t)
	}
	if op == "t" {
		return entry{kind: kindTruncate}.appendTo(dst), nil
	}
	var names entryNames
	var row []byte
	var err error
	if op != "d" {
		if list := event["unchanged"]; list != nil && json.Unmarshal(list, &names.Unchanged) != nil {
			return nil, refuse(errors.New(`its "unchanged" is not a list of names`))
		} else if row, err = c.fit(ctx, event["after"], names.Unchanged != nil); err != nil {
			return nil, err
		}
	}
	if names.Key, err = c.keyNames(recordKey); err != nil {
		return nil, badKey(err)
	} else if names.Key == nil {
		if op == "u" || op == "d" || names.Unchanged != nil {
			return nil, badKey(errors.New("an update or a delete has no key; add key=COLUMN to the URL"))
		}
		return entry{kind: kindAppend, row: row}.appendTo(dst), nil
	}
	var newKey []byte
	if op != "d" {
		if newKey, err = c.keyOf(row, names.Key); err != nil {
			return nil, refuse(err)
		}
	}
	// An update that changes the key removes the row with the old one.
	if op == "d" || op == "u" && !isNull(event["before"]) {
		oldKey, err := c.keyOf(event["before"], names.Key)
		if err != nil {
			return nil, refuse(fmt.Errorf("its old row: %w", err))
		} else if !bytes.Equal(oldKey, newKey) {
			dst = entry{kindDelete, entryNames{Key: names.Key}.encode(), oldKey}.appendTo(dst)
		}
	}
	if op != "d" {
		dst = entry{kindUpsert, names.encode(), row}.appendTo(dst)
	}
	return dst, nil
}

// keyNames returns the columns by which a change finds its row, or nil.
func (c *checker) keyNames(recordKey []byte) (names []string, err error) {
	if c.key != nil {
		_, err = c.target.keySchema(c.key)
		return c.key, err
	}
	schema := c.target.Schema()
	for _, id := range schema.IdentifierFieldIDs {
		name, _ := schema.FindColumnName(id)
		names = append(names, name)
	}
	if names == nil || c.describe != nil {
		key, _ := parseObject(recordKey) // Any other key names no columns.
		if slices.Sort(names); names == nil {
			names = key.names()
		} else if key != nil && !slices.Equal(names, key.names()) {
			// Rows that the source tells apart could replace each other.
			return nil, fmt.Errorf("its identifier fields are %q, and the source's key is %q; "+
				"choose with key=COLUMNS in the URL", names, key.names())
		}
	}
	_, err = c.target.keySchema(names)
	return names, err
}

// keyOf returns the key's fields of a row.
func (c *checker) keyOf(row []byte, names []string) ([]byte, error) {
	fields, err := parseObject(row)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if fields[name] == nil {
			return nil, &table.FieldError{Path: name, Err: errors.New("it is part of the key, and is missing")}
		}
	}
	key := fields.pick(names).encode()
	c.partial.Reset()
	return key, c.partial.AddJSON(key)
}

// fit returns the row as it is to be written. It creates the table or adds columns, if the URL asks for that.
func (c *checker) fit(ctx context.Context, row []byte, partial bool) ([]byte, error) {
	for loaded := false; ; loaded = true {
		misfit := table.ErrUnknownField
		if c.target != nil {
			batch := c.whole
			if partial {
				batch = c.partial
			}
			batch.Reset()
			if misfit = batch.AddJSON(row); misfit == nil {
				return row, nil
			}
		}
		var unknown object
		if errors.Is(misfit, table.ErrUnknownField) && (c.addColumns || c.target == nil) {
			fields, err := parseObject(row)
			if err != nil {
				return nil, refuse(err)
			}
			count := len(fields)
			if unknown = c.unknownOf(fields); len(fields) < count {
				row = fields.encode()
				return c.fit(ctx, row, partial)
			}
		}
		var t *target
		var err error
		began := time.Now()
		switch {
		case c.target == nil || len(unknown) > 0 && loaded:
			t, err = c.extend(ctx, unknown)
		case len(unknown) == 0 && (loaded || !c.readAt.IsZero() && c.loadedAt.After(c.readAt)):
			return nil, refuse(misfit)
		default: // Someone may have changed the schema since it was loaded.
			t, err = c.loadPatiently(ctx)
		}
		if err != nil {
			return nil, err
		}
		c.use(t)
		c.loadedAt = began
	}
}

// unknownOf returns the fields that have no column. It removes those from the row that are null: a null does not say
// which type its column needs, and a column that is added later is null in this row anyway.
func (c *checker) unknownOf(row object) object {
	unknown := maps.Clone(row)
	if c.target != nil {
		for _, f := range c.target.fields {
			delete(unknown, f.Name)
		}
	}
	for name, value := range unknown {
		if isNull(value) {
			delete(unknown, name)
			delete(row, name)
		}
	}
	return unknown
}

func (c *checker) extend(ctx context.Context, unknown object) (*target, error) {
	var line bytes.Buffer
	if err := json.Compact(&line, unknown.encode()); err != nil {
		return nil, refuse(err)
	}
	fields, err := table.Infer(rows.Batch{Format: rows.JSONL, Data: append(line.Bytes(), '\n')})
	switch {
	case err != nil:
		return nil, refuse(err)
	case c.target == nil:
		return c.createTable(ctx, fields, nil)
	}
	if err := c.takeSourceTypes(ctx, fields); err != nil {
		return nil, err
	}
	return c.addColumnsTo(ctx, c.target, fields)
}

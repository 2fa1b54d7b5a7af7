package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
)

// A table's replica identity says what the log holds of a row's old version.
const (
	identityPrimaryKey = "d"
	identityIndex      = "i"
	identityFull       = "f"
)

// table is what the catalog says about a table.
type table struct {
	OID          uint32
	Schema, Name string
	Partitioned  bool
	Identity     string
	// Columns are in the table's order. Generated ones are left out: the log lacks them, and nobody can write them.
	Columns []column
	// Key names the columns of the replica identity's index, or else of the primary key, in the index's order.
	Key []string
}

type column struct {
	Name string
	OID  uint32 // of the type
	// Type is the type in SQL, with any length or precision. Collation is a COLLATE clause, or empty.
	Type, Collation     string
	NotNull, HasDefault bool
	// Modifier encodes the length or precision, or is -1. Dimensions is how many an array was declared with, or 0.
	Modifier   int32
	Dimensions int
}

// findTable looks up a name as SQL does: it may have a schema, and counts as lower case unless it is in double quotes.
func findTable(ctx context.Context, db querier, name string) (*table, error) {
	var oid *uint32
	var isTable *bool
	err := db.QueryRow(ctx, `SELECT to_regclass($1)::oid,
		(SELECT relkind IN ('r', 'p') FROM pg_class WHERE oid = to_regclass($1))`, name).Scan(&oid, &isTable)
	switch {
	case err != nil:
		return nil, fmt.Errorf("look up the table %s: %w", name, err)
	case oid == nil:
		return nil, fmt.Errorf("the database has no table %s; create it, or name it as SCHEMA.TABLE, "+
			"with double quotes around a name that has capitals", name)
	case !*isTable:
		return nil, fmt.Errorf("%s is not a table, but a view or the like; name the table itself", name)
	}
	t, err := describeTable(ctx, db, *oid)
	if err != nil {
		return nil, err
	}
	if len(t.Columns) == 0 {
		return nil, fmt.Errorf("the table %s has no columns", t)
	}
	for _, name := range t.Key {
		if t.column(name) == nil {
			return nil, fmt.Errorf("the key of %s has the generated column %s, which is not supported", t, quote(name))
		}
	}
	return t, nil
}

var errTableDropped = errors.New("the table has been dropped")

func describeTable(ctx context.Context, db querier, oid uint32) (*table, error) {
	t := &table{OID: oid}
	// A deferrable key does not count, as two rows can share it for a while.
	err := db.QueryRow(ctx, `
		SELECT nspname, relname, relkind = 'p', relreplident::text,
			(SELECT json_agg(json_build_object(
				'Name', attname, 'OID', atttypid::int8, 'Type', format_type(atttypid, atttypmod),
				'Modifier', atttypmod, 'Dimensions', attndims,
				'NotNull', attnotnull, 'HasDefault', atthasdef OR attidentity <> '',
				'Collation', ' COLLATE ' || nullif(attcollation, 0)::regcollation) ORDER BY attnum)
			FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attgenerated = ''),
			(SELECT array_agg(attname::text ORDER BY place)
			FROM pg_index, unnest(indkey) WITH ORDINALITY AS k(number, place), pg_attribute
			WHERE indrelid = c.oid AND indimmediate AND place <= indnkeyatts AND attrelid = c.oid AND attnum = number
				AND CASE relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END)
		FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = $1`, oid).
		Scan(&t.Schema, &t.Name, &t.Partitioned, &t.Identity, &t.Columns, &t.Key)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, errTableDropped
	}
	return t, err
}

// String returns the table's name in SQL.
func (t *table) String() string { return quote(t.Schema, t.Name) }

// only names the table with its partitions, but without tables that inherit from it.
func (t *table) only() string {
	if t.Partitioned {
		return t.String()
	}
	return "ONLY " + t.String()
}

// column returns the column of that name, or nil.
func (t *table) column(name string) *column {
	if i := slices.IndexFunc(t.Columns, func(c column) bool { return c.Name == name }); i >= 0 {
		return &t.Columns[i]
	}
	return nil
}

// mapped applies f to each item.
func mapped[T, R any](items []T, f func(T) R) []R {
	results := make([]R, len(items))
	for i, item := range items {
		results[i] = f(item)
	}
	return results
}

func quotedName(c column) string { return quote(c.Name) }

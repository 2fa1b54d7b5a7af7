package postgres

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
)

// Description has the types of a source's records, as the schemas that the Parquet and Iceberg sinks take.
type Description struct {
	// Row is the schema of an event's before and after, and Event that of the whole event. Every field may be null,
	// since an event may hold only some columns.
	Row, Event string
	// Key names the fields of a record's key. It is nil unless all the tables have the same key.
	Key []string
}

const eventSchema = "op string, before struct<%s>, after struct<%[1]s>, unchanged list<string>, source struct<" +
	"db string, schema string, table string, ts_ms int64, snapshot string, txId int64, lsn int64>"

// Describe looks up the columns that the tables in a source's URL have now. For several tables it lists the columns of
// all, and a column whose type differs among them is json.
func Describe(ctx context.Context, url string) (d Description, _ error) {
	s, err := newSource(url)
	if err != nil {
		return d, err
	}
	conn, err := connect(ctx, s.config)
	if err != nil {
		return d, err
	}
	defer hangUp(conn)
	var names []string
	types := map[string]string{}
	for i, name := range splitNames(s.tables) {
		t, err := findTable(ctx, conn, name)
		if err != nil {
			return d, err
		}
		if i == 0 {
			d.Key = t.Key
		} else if !slices.Equal(d.Key, t.Key) {
			d.Key = nil
		}
		for _, c := range t.Columns {
			fieldType, err := s.fieldType(ctx, conn, c)
			switch earlier, seen := types[c.Name]; {
			case err != nil:
				return d, fmt.Errorf("look up the type of %s.%s: %w", t, quote(c.Name), err)
			case !seen:
				names, types[c.Name] = append(names, c.Name), fieldType
			case earlier != fieldType:
				types[c.Name] = "json"
			}
		}
	}
	d.Row = strings.Join(
		mapped(names, func(name string) string { return strconv.Quote(name) + " " + types[name] }),
		", ",
	)
	d.Event = fmt.Sprintf(eventSchema, d.Row)
	return d, nil
}

// fieldType returns the type that holds a column's values as [valueType.appendJSON] writes them.
func (s *source) fieldType(ctx context.Context, conn *pgx.Conn, c column) (string, error) {
	t, err := s.types.lookUp(ctx, conn, c.OID)
	if err != nil {
		return "", err
	}
	// A column of a domain has its precision and its dimensions from the domain.
	name, known := fieldTypes[t.base]
	if t.base == pgtype.NumericOID {
		name = numericType(max(c.Modifier, t.modifier))
	} else if !known {
		name = "string"
	}
	if !t.array {
		return name, nil
	}
	depth := max(c.Dimensions, t.dimensions, 1)
	return strings.Repeat("list<", depth) + name + strings.Repeat(">", depth), nil
}

// fieldTypes lacks json and jsonb, because an event has them as strings.
var fieldTypes = map[uint32]string{
	pgtype.BoolOID: "boolean", pgtype.Int2OID: "int32", pgtype.Int4OID: "int32", pgtype.Int8OID: "int64",
	pgtype.OIDOID: "int64", pgtype.Float4OID: "float", pgtype.Float8OID: "double", pgtype.ByteaOID: "binary",
	pgtype.UUIDOID: "uuid", pgtype.DateOID: "date", pgtype.TimeOID: "time", pgtype.TimestampOID: "timestamp",
	pgtype.TimestamptzOID: "timestamptz",
}

// numericType keeps a number as text unless it fits a decimal that Iceberg and common readers of Parquet take.
func numericType(modifier int32) string {
	const mostDigits, header = 38, 4
	if modifier < header {
		return "string"
	}
	// The upper half is the precision. The lowest 11 bits are the scale, which may be negative or above the precision.
	precision, scale := (modifier-header)>>16, (modifier-header)<<21>>21
	whole, fraction := max(precision-scale, 0), max(scale, 0)
	if whole+fraction > mostDigits {
		return "string"
	}
	return fmt.Sprintf("decimal(%d,%d)", whole+fraction, fraction)
}

package iceberg

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	ice "github.com/apache/iceberg-go"

	"github.com/coordd/coordd/internal/table"
)

var transformCall = regexp.MustCompile(`^(\w+(?:\[\d+\])?)\((.+)\)$`)

// parsePartitioning reads a list such as region,day(at),bucket[16](id).
func parsePartitioning(text string, schema *ice.Schema) (ice.PartitionSpec, error) {
	var fields []ice.PartitionOption
	for term := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		column := strings.TrimSpace(term)
		name, transform := column, ice.Transform(ice.IdentityTransform{})
		if call := transformCall.FindStringSubmatch(column); call != nil {
			var err error
			if transform, err = ice.ParseTransform(call[1]); err != nil {
				return ice.PartitionSpec{}, err
			}
			// The library lets it pass, for the sake of tables that newer programs have made.
			if _, unknown := transform.(ice.UnknownTransform); unknown {
				return ice.PartitionSpec{}, fmt.Errorf(
					"%s is not a transform; there are year, month, day, hour, bucket[N] and truncate[N]", call[1])
			}
			kind, _, _ := strings.Cut(call[1], "[")
			column, name = call[2], call[2]+"_"+kind
		}
		if source, found := schema.FindFieldByName(column); !found || !transform.CanTransform(source.Type) {
			return ice.PartitionSpec{}, fmt.Errorf("there is no column %q to which %s applies", column, transform)
		}
		fields = append(fields, ice.AddPartitionFieldByName(column, name, transform, schema, nil))
	}
	return ice.NewPartitionSpecOpts(fields...)
}

// rowSource calls visit for one row after the other, until that fails. A row is valid until visit returns.
type rowSource func(visit func(row []byte) error) error

type rowList [][]byte

func (l *rowList) each(visit func(row []byte) error) error {
	for _, row := range *l {
		if err := visit(row); err != nil {
			return err
		}
	}
	return nil
}

// partition is the rows of one data file.
type partition struct {
	// values are by the id of the partition field.
	values map[int]any
	rows   rowSource
}

// partitionRows groups rows by the table's partition spec. Only a table with partitions needs all in memory.
func (t *target) partitionRows(rows rowSource) (partitions []*partition, _ error) {
	spec := t.Spec()
	if spec.NumFields() == 0 {
		return []*partition{{rows: rows}}, nil
	}
	one, byKey := table.NewBatch(t.fields), map[string]*rowList{}
	sources, types := make([]*table.Column, spec.NumFields()), make([]ice.Type, spec.NumFields())
	for i := range sources {
		id := spec.Field(i).SourceID()
		// Only a void transform can have lost its column.
		if at := slices.IndexFunc(one.Columns, func(c *table.Column) bool { return int(c.Field.ID) == id }); at >= 0 {
			sources[i] = one.Columns[at]
			types[i], _ = t.Schema().FindTypeByID(id)
		}
	}
	var key []byte
	values := make([]any, len(sources))
	err := rows(func(row []byte) error {
		one.Reset()
		if err := one.AddJSON(row); err != nil {
			return err
		}
		key = key[:0]
		for i, source := range sources {
			values[i] = nil
			if source != nil && source.Values() > 0 {
				literal, err := firstValue(source, types[i])
				if err != nil {
					return err
				}
				given := ice.Optional[ice.Literal]{Val: literal, Valid: true}
				if result := spec.Field(i).Transform.Apply(given); result.Valid {
					values[i] = result.Val.Any()
				}
			}
			key = fmt.Appendf(key, "%#v,", values[i])
		}
		list := byKey[string(key)]
		if list == nil {
			list = new(rowList)
			p := &partition{values: map[int]any{}, rows: list.each}
			for i, value := range values {
				p.values[spec.Field(i).FieldID] = value
			}
			byKey[string(key)], partitions = list, append(partitions, p)
		}
		*list = append(*list, bytes.Clone(row))
		return nil
	})
	return partitions, err
}

func firstValue(c *table.Column, t ice.Type) (ice.Literal, error) {
	switch c.Field.Kind {
	case table.Boolean:
		return ice.BoolLiteral(c.Ints[0] != 0), nil
	case table.Int32:
		return ice.Int32Literal(c.Ints[0]), nil
	case table.Int64:
		return ice.Int64Literal(c.Ints[0]), nil
	case table.Date:
		return ice.DateLiteral(c.Ints[0]), nil
	case table.Time:
		return ice.TimeLiteral(c.Ints[0]), nil
	case table.Timestamp, table.TimestampTZ:
		return ice.TimestampLiteral(c.Ints[0]), nil
	case table.Float:
		return ice.Float32Literal(c.Floats[0]), nil
	case table.Double:
		return ice.Float64Literal(c.Floats[0]), nil
	}
	if len(c.Ints) > 0 {
		return ice.DecimalLiteral{Val: decimal128.FromI64(c.Ints[0]), Scale: c.Field.Scale}, nil
	}
	return ice.LiteralFromBytes(t, append([]byte{}, c.Bytes(0)...))
}

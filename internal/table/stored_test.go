package table

import "testing"

// A Parquet sink keeps its schema as this text, and fails a job whose stored text differs from the one that it writes.
func TestAStoredSchemaKeepsItsText(t *testing.T) {
	const text = `id int64 not null, b boolean, i int32, u uint64, f float, d double, price decimal(12,2), s string, ` +
		`bin binary, uuid uuid, j json, day date, t time(3), local timestamp(9), at timestamptz, ` +
		`"ship to" struct<city string not null>, l list<int32>, m map<string, json>`
	if schema, err := Parse(text); err != nil || schema.String() != text {
		t.Errorf("it is now written as %s, %v", schema, err)
	}
}

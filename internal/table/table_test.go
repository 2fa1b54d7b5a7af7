package table

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/coordd/coordd/internal/files/rows"
)

func batchOf(t testing.TB, text string) *Batch {
	t.Helper()
	schema, err := Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return NewBatch(schema)
}

func linesOf(t testing.TB, b *Batch) string {
	t.Helper()
	var out []byte
	for range b.Len() {
		var err error
		if out, err = b.AppendNext(out); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range b.Columns {
		if c.DropRead(); len(c.Def)+len(c.Rep)+c.Values()+len(c.Data) > 0 {
			t.Fatalf("column %s has more than the batch's records: %+v", c.Path, c)
		}
	}
	return string(out)
}

func TestValuesSurvive(t *testing.T) {
	// Each value comes back as it is, or as what follows the arrow.
	for kind, values := range map[string][]string{
		"boolean":        {`true`, `false`, `null`},
		"int32":          {`-2147483648`, `1.0 => 1`, `12e2 => 1200`, `-0 => 0`},
		"int64":          {`9223372036854775807`, `-9223372036854775808`, `9007199254740993`},
		"uint64":         {`18446744073709551615`, `0`},
		"float":          {`0.1`, `16777216 => 16777216.0`, `0.10000000149011612 => 0.1`, `"-Infinity"`},
		"double":         {`0.1`, `0.10000000000000001 => 0.1`, `-0.0`, `5e-324`, `1.7976931348623157e+308`, `"NaN"`},
		"decimal(5,2)":   {`999.99`, `-0.05`, `1.500 => 1.50`, `"12.3" => 12.30`, `0e99 => 0.00`},
		"decimal(19,0)":  {`9999999999999999999`, `-9999999999999999999`, `-1`},
		"decimal(38,10)": {`-9999999999999999999999999999.9999999999`, `0.0000000001`},
		"string":         {`""`, `"a\"\\\n\u0001é"`, `"\ud83d\ude00\/" => "😀/"`},
		"binary":         {`"AP8="`, `"\\x00ff" => "AP8="`, `""`},
		"uuid":           {`"123e4567-e89b-12d3-a456-426614174000"`},
		"json":           {`{"a":[1.10,"}\""]}`, `[ 1, 2 ] => [1,2]`, `12345678901234567890123`, `"x"`},
		"date":           {`"0000-01-01"`, `"1969-12-31"`, `"9999-12-31"`},
		"time":           {`"00:00:00"`, `"23:59:59.999999"`},
		"timestamp(9)":   {`"1969-12-31T23:59:59.000000001"`, `"2030-01-31 01:02:03" => "2030-01-31T01:02:03"`},
		"timestamptz": {
			`"0001-01-01T00:00:00.000001Z"`, `"2030-01-31 01:00:00.5000000+01" => "2030-01-31T00:00:00.5Z"`,
			`"2030-01-31T01:00:00-05:30" => "2030-01-31T06:30:00Z"`,
		},
		"list<list<int32>>":                 {`null`, `[]`, `[null]`, `[[]]`, `[[null]]`, `[[1,2],[],null,[3]]`},
		"map<int32, list<string not null>>": {`{}`, `{"1":["a","b"],"-2":null,"3":[]}`},
		"list<struct<a int32, b list<int32>>>": {
			`[{"a":1,"b":[2,3]},null,{"a":null,"b":[]}]`, `[{"b":[1],"a":2},{}] => [{"a":2,"b":[1]},{"a":null,"b":null}]`,
		},
	} {
		b, want := batchOf(t, "v "+kind), ""
		for _, value := range values {
			given, back, changes := strings.Cut(value, " => ")
			if !changes {
				back = given
			}
			if want += `{"v":` + back + "}\n"; b.AddJSON([]byte(`{"v":`+given+`}`)) != nil {
				t.Errorf("%s: %v", kind, b.AddJSON([]byte(`{"v":`+given+`}`)))
			}
		}
		if got := linesOf(t, b); got != want {
			t.Errorf("%s: got\n%swant\n%s", kind, got, want)
		}
	}
}

func TestMisfitNamesItsFieldAndLeavesNothing(t *testing.T) {
	for kind, values := range map[string][]string{
		"boolean":            {`1`, `"true"`, `tru`},
		"int32":              {`2147483648`, `1.5`, `"1"`, `[1]`, `1e999999999999`, `01`},
		"int64 not null":     {`9223372036854775808`, `null`, `1,"v":2`},
		"uint64":             {`-1`, `18446744073709551616`},
		"float":              {`16777217`, `0.123456789`, `1e39`},
		"double":             {`9007199254740993`, `0.1234567890123456789`, `1e400`, `1e-400`, `"1.5"`},
		"decimal(5,2)":       {`1000`, `0.001`, `"NaN"`, `""`},
		"string":             {`1`, `{}`, `"\ud83d"`, "\"\xff\"", "\"\t\"", `"\x"`},
		"binary":             {`"a"`},
		"uuid":               {`"123e4567-e89b-12d3-a456-4266141740--"`},
		"json":               {`[1,]`, `nope`},
		"date":               {`"2030-02-30"`, `"2030-01-31T00:00:00"`},
		"time(3)":            {`"24:00:00"`, `"01:02:03.0001"`, `"1:02:03.0001"`, `"01:02:03,0000001"`},
		"timestamp(9)":       {`"2030-01-31T00:00:00Z"`, `"9999-01-01T00:00:00"`, `"2030-01-31T00:00:00.0000000001"`},
		"timestamptz":        {`"2030-01-31T00:00:00"`, `"2030-01-31"`, `1700000000`, `"9999-12-31T23:00:00-05"`},
		"list<int32>":        {`[1,2,"x"]`, `1`, `[1 2]`},
		"map<string, int32>": {`{"a":1,"a":2}`, `{"a":1,"b":"x"}`},
		"struct<a int32>":    {`{"a":1,"b":2}`, `[]`},
	} {
		for _, value := range values {
			b := batchOf(t, "before list<string>, v "+kind)
			err := b.AddJSON([]byte(`{"before":["x","y"],"v":` + value + `}`))
			if fault, ok := errors.AsType[*FieldError](err); !ok || !strings.HasPrefix(fault.Path, "v") {
				t.Errorf("%s as %s: got %v, want an error that names v", value, kind, err)
			} else if left := linesOf(t, b); left != "" {
				t.Errorf("%s as %s left %s", value, kind, left)
			}
		}
	}
}

func TestRows(t *testing.T) {
	b := batchOf(t, "id int64 not null, zip string, tags list<string>, price decimal(4,2), absent date")
	records := rows.Batch{Format: rows.CSV, Header: []byte("zip,id,price,tags\n")}
	records.Data = []byte("007,1,,\"[\"\"a\"\"]\"\n,2,1.5,\nx,3,1.555,\n")
	if fault, ok := errors.AsType[*rows.RecordError](b.Add(records)); !ok || fault.Index != 2 {
		t.Errorf("got %v, want the third record refused", fault)
	}
	const want = `{"id":1,"zip":"007","tags":["a"],"price":null,"absent":null}` + "\n" +
		`{"id":2,"zip":"","tags":null,"price":1.50,"absent":null}` + "\n"
	if got := linesOf(t, b); got != want {
		t.Errorf("got %s", got)
	}
	if records.Header = []byte("zip,id,price,other\n"); !errors.Is(b.Add(records), ErrUnknownField) {
		t.Error("a column that the schema lacks was dropped")
	}
}

func TestInferredSchemaHoldsItsRecords(t *testing.T) {
	for _, c := range []struct{ header, data, want string }{
		{"", `{"a":1,"b":1,"c":"2030-01-31"}` + "\n" + `{"b":1.5,"d":true}`, "a int64, b double, c string, d boolean"},
		{"", `{"a":18446744073709551615,"b":0.1234567890123456789}`, "a decimal(38,0), b decimal(38,19)"},
		{"", `{"a":1e999}`, "a json"},
		{"", `{"a":null,"b":1,"c":{},"d":[]}` + "\n" + `{"b":"x"}`, "a json, b json, c json, d list<json>"},
		{"", `{"a b":[{"x":1},{"y":[null,"s"]}]}`, `"a b" list<struct<x int64, y list<string>>>`},
		{"a,b,c,d,e\n", "1,007,,1.5,true\n,1,,2,x", "a int64, b string, c string, d double, e string"},
	} {
		records := rows.Batch{Format: rows.JSONL, Data: []byte(c.data + "\n")}
		if c.header != "" {
			records.Format, records.Header = rows.CSV, []byte(c.header)
		}
		if schema, err := Infer(records); err != nil || schema.String() != c.want {
			t.Errorf("%s: got %s (%v), want %s", c.data, schema, err, c.want)
		} else if err := batchOf(t, c.want).Add(records); err != nil {
			t.Errorf("%s: %v", c.data, err)
		}
	}
}

func TestParse(t *testing.T) {
	const want = `id int64 not null, "a b" map<string, list<decimal(3,0) not null>>, t time(3), u timestamptz`
	schema, err := Parse(
		"id BIGINT NOT NULL,\n\"a b\" map<text,array<numeric(3) not null>>, t time(3), u timestamptz(6)")
	if err != nil || schema.String() != want {
		t.Errorf("got %s (%v)", schema, err)
	}
	for _, text := range []string{
		"", "a", "a int,", "a int b int", "a int, a int", "a what", "a decimal", "a decimal(2,3)", "a time(2)", "a list",
		"a struct<>", "a map<list<int>, int>", `"a int`, "a int not", "a " + strings.Repeat("list<", 1e5),
	} {
		if _, err := Parse(text); err == nil {
			t.Errorf("%.40q passes for a schema", text)
		}
	}
}

// FuzzJSON holds the cursor against encoding/json, and checks that a refused record leaves the others as they were,
// and that packing keeps all of them.
func FuzzJSON(f *testing.F) {
	const good = `{"n":1.5,"l":[{"s":"a","j":[1]},null],"m":{"k":2},"i":7}` + "\n"
	f.Add([]byte(good))
	f.Add([]byte(`{"l":[{"s":"\ud83d\ude00"},{"j":{"a":"\"]"}}],"n":"NaN"} `))
	f.Add([]byte(`{"l":[{"s":"a"},{"s":1}]}`))
	f.Add([]byte("{\"l\":[{\"j\":1\f}]}"))
	f.Add([]byte(`{"i":-1,"l":[],"m":{}}`))
	f.Fuzz(func(t *testing.T, record []byte) {
		const schema = "n double, l list<struct<s string, j json>>, m map<string, decimal(20,0)>, i int64"
		b, unpacked := batchOf(t, schema), batchOf(t, schema)
		if err := b.AddJSON([]byte(good)); err != nil {
			t.Fatal(err)
		}
		err := b.AddJSON(record)
		if err == nil && (!json.Valid(record) || !utf8.Valid(record)) {
			t.Fatal("the record was taken, and is not JSON")
		}
		unpacked.Unpack(b.Pack(nil))
		unpacked.Unpack(b.Pack(nil))
		lines := linesOf(t, b)
		if twice := linesOf(t, unpacked); twice != lines+lines {
			t.Fatalf("%q, packed and unpacked twice, is %q", lines, twice)
		}
		if added, ok := strings.CutPrefix(lines, good); !ok || json.Valid([]byte(added)) != (err == nil) {
			t.Fatalf("after %v the batch has %q more", err, added)
		}
		_, _ = Infer(rows.Batch{Format: rows.JSONL, Data: append(record, '\n')})
	})
}

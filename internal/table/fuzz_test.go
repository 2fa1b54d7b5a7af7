package table

import (
	"bytes"
	"encoding/json"
	"math/big"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/coordd/coordd/internal/files/rows"
)

// A job stores its schema as text, and reads it again after a restore.
func FuzzASchemaSurvivesItsText(f *testing.F) {
	f.Add(`id bigint not null, "ship to" struct<city text, "é\n" time(3)>, m map<int, array<numeric(12,2)>>`, "not")
	f.Add("a timestamptz", "\xff")
	f.Fuzz(func(t *testing.T, text, name string) {
		schema, err := Parse(text)
		if err != nil {
			return
		}
		if named := append(schema, Field{Name: name, Type: Type{Kind: String}}); named.Check() == nil {
			schema = named
		}
		if again, err := Parse(schema.String()); err != nil || !reflect.DeepEqual(again, schema) {
			t.Fatalf("%s became %s, %v", schema, again, err)
		}
	})
}

// throughColumn returns the JSON for a cell's text in a column of that type, and whether it was taken.
func throughColumn(t *testing.T, kind, text string) (string, bool) {
	b := batchOf(t, "v "+kind)
	if text == "" || !utf8.ValidString(text) || b.settle(b.addCell(b.root.parts[0], []byte(text))) != nil {
		return "", false
	}
	return strings.TrimSuffix(strings.TrimPrefix(linesOf(t, b), `{"v":`), "}\n"), true
}

// plainNumber is JSON's grammar, with exponents that math/big can afford.
var plainNumber = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d{1,3})?$`)

// A column takes a number just if it can hold it exactly.
func FuzzNumbersAgreeWithMathBig(f *testing.F) {
	for _, seed := range []string{
		"-2147483648", "18446744073709551615", "12e2", "0.050", "-0", "1e-400", "9007199254740993", "007",
		"-9999999999999999999999999999.9999999999", "0.00000000000000000000000000000000000000001e50",
	} {
		f.Add(seed)
	}
	types := map[string][3]string{ // the step, the least value and the greatest
		"int32":          {"1", "-2147483648", "2147483647"},
		"int64":          {"1", "-9223372036854775808", "9223372036854775807"},
		"uint64":         {"1", "0", "18446744073709551615"},
		"decimal(5,2)":   {"0.01", "-999.99", "999.99"},
		"decimal(19,19)": {"1e-19", "-0.9999999999999999999", "0.9999999999999999999"},
		"decimal(38,10)": {
			"1e-10",
			"-9999999999999999999999999999.9999999999",
			"9999999999999999999999999999.9999999999",
		},
	}
	exact := func(text string) *big.Rat { r, _ := new(big.Rat).SetString(text); return r }
	f.Fuzz(func(t *testing.T, text string) {
		for kind, limits := range types {
			got, taken := throughColumn(t, kind, text)
			if !plainNumber.MatchString(text) {
				if taken && !json.Valid([]byte(text)) {
					t.Fatalf("%s takes it as %s", kind, got)
				}
				continue
			}
			n := exact(text)
			fits := new(big.Rat).Quo(n, exact(limits[0])).IsInt() &&
				n.Cmp(exact(limits[1])) >= 0 && n.Cmp(exact(limits[2])) <= 0
			if taken != fits || taken && exact(got).Cmp(n) != 0 {
				t.Fatalf("it fits %s: %v; and it became %q", kind, fits, got)
			}
		}
		if got, taken := throughColumn(t, "double", text); taken && plainNumber.MatchString(text) {
			want, _ := exact(text).Float64()
			if value, _ := exact(got).Float64(); value != want || value == 0 && exact(text).Sign() != 0 {
				t.Fatalf("as a double it became %s", got)
			}
		}
	})
}

// Whatever a column writes, it takes again as the same value. A time also keeps its instant, to the last digit.
func FuzzValuesSurviveTheirText(f *testing.F) {
	for _, seed := range []string{
		"t", "0.1", "AP8=", `\x00ff`, "123e4567-e89b-12d3-a456-426614174000", "1969-12-31", "23:59:59.5",
		"1969-12-31 23:59:59.000000001", "2030-01-31T01:00:00.5-05:30", "0000-01-01T00:00:00+01",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, kind := range []string{
			"boolean", "float", "double", "string", "binary", "uuid", "date", "time(3)", "timestamp(9)", "timestamptz",
		} {
			got, taken := throughColumn(t, kind, text)
			if !taken {
				continue
			}
			b, line := batchOf(t, "v "+kind), `{"v":`+got+"}\n"
			if err := b.AddJSON([]byte(line)); err != nil || linesOf(t, b) != line {
				t.Fatalf("%s writes %s, and does not take that as it is: %v", kind, got, err)
			}
			if want, err := time.Parse(time.RFC3339Nano, text); err == nil && kind == "timestamptz" &&
				got != `"`+want.UTC().Format(time.RFC3339Nano)+`"` {
				t.Fatalf("the time became %s", got)
			}
		}
	})
}

// Infer may pass over a record, but one that fits the schema comes out as the value that went in.
func FuzzAnInferredSchemaLosesNothing(f *testing.F) {
	f.Add([]byte(`{"n":1,"l":[{"s":"a"}],"m":null}` + "\n" + `{"n":0.25,"l":[],"m":[1,"x"],"e":{}}`))
	f.Add([]byte(`{"n":9007199254740993}` + "\n" + `{"n":1e-3}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		records := rows.Batch{Format: rows.JSONL, Data: append(bytes.Clone(data), '\n')}
		schema, err := Infer(records)
		if err != nil {
			return
		}
		for record := range records.Records() {
			b := NewBatch(schema)
			if b.AddJSON(record) != nil {
				continue
			}
			if got := linesOf(t, b); !reflect.DeepEqual(meaning(t, []byte(got)), meaning(t, record)) {
				t.Fatalf("under %s, %s became %s", schema, record, got)
			}
		}
	})
}

// meaning decodes JSON, with numbers as doubles, and without the fields that are null.
func meaning(t *testing.T, text []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	var plain func(any) any
	plain = func(value any) any {
		switch v := value.(type) {
		case json.Number:
			value, _ = v.Float64()
		case []any:
			for i := range v {
				v[i] = plain(v[i])
			}
		case map[string]any:
			for name := range v {
				if v[name] = plain(v[name]); v[name] == nil {
					delete(v, name)
				}
			}
		}
		return value
	}
	return plain(value)
}

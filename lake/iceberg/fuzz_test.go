package iceberg

import (
	"bytes"
	"encoding/json"
	"net/url"
	"reflect"
	"strings"
	"testing"

	ice "github.com/apache/iceberg-go"
)

func FuzzAURLIsRefusedOrNamesItsTable(f *testing.F) {
	f.Add("lake/a.b.t?create=true&schema=id+int64&partition_by=day(at)&key=a,b&commit_interval=1s&events=store")
	f.Add("lake/a%2Fb.t")
	f.Fuzz(func(t *testing.T, rest string) {
		const secret = "hunter2"
		if _, err := parseURL("iceberg://u:" + secret + "@" + rest); err == nil ||
			strings.Contains(err.Error(), secret) {
			t.Fatalf("with a password: %v", err)
		}
		o, err := parseURL("iceberg://" + rest)
		if err != nil {
			return
		}
		u := must(url.Parse("iceberg://" + rest))
		if o.catalog != u.Host || "/"+strings.Join(o.name, ".") != u.Path || len(o.name) < 2 || o.interval < 0 ||
			o.schema != nil && (!o.create || o.schema.Check() != nil) {
			t.Fatalf("it is read as %+v", o)
		}
	})
}

// A partitioning that is taken is one that rows can be divided by.
func FuzzPartitioning(f *testing.F) {
	for _, seed := range []string{"s, day(at),bucket[16](id)", "truncate[0](s)", "bucket[0](id)", "id,id", "x(id)"} {
		f.Add(seed)
	}
	schema := ice.NewSchema(0,
		ice.NestedField{ID: 1, Name: "id", Type: ice.PrimitiveTypes.Int64},
		ice.NestedField{ID: 2, Name: "s", Type: ice.PrimitiveTypes.String},
		ice.NestedField{ID: 3, Name: "at", Type: ice.PrimitiveTypes.TimestampTz})
	values := map[int]ice.Literal{1: ice.Int64Literal(-7), 2: ice.StringLiteral("é"), 3: ice.TimestampLiteral(-1)}
	f.Fuzz(func(t *testing.T, text string) {
		spec, err := parsePartitioning(text, schema)
		if err != nil {
			return
		}
		if terms := strings.FieldsFunc(text, func(r rune) bool { return r == ',' }); spec.NumFields() != len(terms) {
			t.Fatalf("it is read as %v", spec)
		}
		for i := range spec.NumFields() {
			field := spec.Field(i)
			result := field.Transform.Apply(ice.Optional[ice.Literal]{Val: values[field.SourceID()], Valid: true})
			if !result.Valid && field.Transform.String() != "void" {
				t.Fatalf("%v gives no partition", field)
			}
		}
	})
}

func FuzzEntriesAreWholeOrRefused(f *testing.F) {
	f.Add([]byte(storedEntries))
	f.Add([]byte("a\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var h held
		if h.add(data) != nil {
			return
		}
		var again []byte
		check(h.seal().each(func(encoded []byte) error {
			return eachEntry(encoded, func(e entry) error { again = e.appendTo(again); return nil })
		}))
		if !bytes.Equal(again, data) {
			t.Fatalf("they became %q", again)
		}
	})
}

func FuzzAnObjectKeepsItsValues(f *testing.F) {
	f.Add([]byte(` {"b": [1.10, {}], "a\n<":12345678901234567890} `))
	f.Fuzz(func(t *testing.T, text []byte) {
		o, err := parseObject(text)
		if err != nil {
			return
		}
		var again object
		if err := json.Unmarshal(o.encode(), &again); err != nil || !reflect.DeepEqual(again, o) {
			t.Fatalf("it became %s, %v", o.encode(), err)
		}
	})
}

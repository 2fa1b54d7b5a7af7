package rows

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

func convert(text string, from, to Format, header bool) (string, error) {
	b, err := Parse(from, header, []byte(text))
	if err == nil {
		b, err = (&Converter{To: to}).Convert(b)
	}
	return string(b.Header) + string(b.Data), err
}

func TestConversionKeepsEveryValueAsItIsWritten(t *testing.T) {
	for _, c := range []struct {
		from, to Format
		in, want string
	}{
		{CSV, JSONL, "a,b,c\n1.10,12345678901234567890123,-0e+5\n", `{"a":1.10,"b":12345678901234567890123,"c":-0e+5}`},
		{CSV, JSONL, "a,b,c,d,e\n007,+1,1.,true,\n", `{"a":"007","b":"+1","c":"1.","d":"true","e":""}`},
		{CSV, JSONL, "\"a\"\"\",b\r\n\"x\r\n\\\t\x01\",\"2\"", `{"a\"":"x\n\\\t\u0001","b":2}`},
		{CSV, TSV, "a,b\n\"x,y\",\"1\t2\"\n", "a\tb\nx,y\t\"1\t2\""},
		{TSV, CSV, "a\tb\nC:\\new,1\t\"A\" side\n", "a,b\n\"C:\\new,1\",\"\"\"A\"\" side\""},
		{JSONL, CSV, `{"a":1.10,"b":"x,\u00e9"}` + "\n" + `{ "c" : {"d":[1, "}"]} , "a":null}`,
			"a,b,c\n1.10,\"x,é\",\n,,\"{\"\"d\"\":[1, \"\"}\"\"]}\""},
		{JSONL, CSV, `{"a":null,"b":""}`, "a,b\n\"\","},
		{CSV, Lines, "a\n1\n", "1"},
	} {
		if got, err := convert(c.in, c.from, c.to, true); got != c.want+"\n" || err != nil {
			t.Errorf("%q as %s is %q, want %q: %v", c.in, c.to, got, c.want, err)
		}
	}
	if got, err := convert("x,2\ny\n", CSV, JSONL, false); got != "{\"1\":\"x\",\"2\":2}\n{\"1\":\"y\"}\n" {
		t.Errorf("without a header: %q, %v", got, err)
	}
}

func TestConversionRefusesWhatItWouldLose(t *testing.T) {
	for _, bad := range []string{`[1]`, `{"a":1,"a":2}`, `{"a":"","\u0061":2}`, `{"a":"\ud800"}`, `{"a":`} {
		_, err := convert(`{"a":0}`+"\n"+bad, JSONL, CSV, true)
		if record, ok := errors.AsType[*RecordError](err); !ok || record.Index != 1 || !errors.Is(err, ErrRecord) {
			t.Errorf("%s: %v", bad, err)
		}
	}
	for text, want := range map[string]string{"a,a\n1,2\n": `two columns are named "a"`, "a,b\n1,2,3\n": "it has 3"} {
		if _, err := convert(text, CSV, JSONL, true); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", text, err)
		}
	}
	if got, err := convert("a\n", Lines, JSONL, false); err == nil {
		t.Errorf("lines became %q", got)
	}
}

func TestColumnsFromJSONOnlyGrow(t *testing.T) {
	c := Converter{To: CSV}
	for _, step := range []struct{ in, want string }{
		{`{"a":1}`, "a\n1\n"},
		{`{"lost":1}` + "\n3", ""},
		{`{"lost":1,"lost":2}`, ""},
		{`{"b":2}`, "a,b\n,2\n"},
		{`{"a":3}`, "a,b\n3,\n"},
	} {
		b, err := c.Convert(Batch{Format: JSONL, Data: []byte(step.in + "\n")})
		if got := string(b.Header) + string(b.Data); got != step.want {
			t.Errorf("%s gives %q, want %q: %v", step.in, got, step.want, err)
		}
	}
}

func TestFieldsAreFoundByName(t *testing.T) {
	table, object := Batch{Format: CSV, Header: []byte("a,b,x,x\n")}, Batch{Format: JSONL}
	for _, c := range []struct {
		batch              Batch
		name, record, want string
	}{
		{table, "b", "1,\"x,\"\"y\",,\n", `x,"y`},
		{table, "c", "", "error"},
		{table, "x", "", "error"},
		{Batch{Format: TSV}, "2", "1\t2\n", "2"},
		{Batch{Format: TSV}, "3", "1\t2\n", "missing"},
		{Batch{Format: TSV}, "a", "", "error"},
		{Batch{Format: Lines}, "1", "", "error"},
		{object, "b", `{"a":{"b":1},"b":"x\ty"}`, "x\ty"},
		{object, "a", `{"a":1.50}`, "1.50"},
		{object, "a", `{"a":null}`, "missing"},
		{object, "a", `[]`, "error"},
	} {
		got, ok := "", false
		field, err := c.batch.Field(c.name)
		if err == nil {
			got, ok, err = field([]byte(c.record))
		}
		if err != nil {
			got = "error"
		} else if !ok {
			got = "missing"
		}
		if got != c.want {
			t.Errorf("%q of %q is %q: %v", c.name, c.record, got, err)
		}
	}
}

func TestOrdinaryHeadersAreNotTakenForTitles(t *testing.T) {
	for text, want := range map[string]string{
		"name\nAnn\nBob\n":                   `, ["name"]`,
		"note\nplain\n\"a,b\"\n":             `, ["note"]`,
		"a,b,\n1,2,3\n":                      `, ["a" "b" ""]`,
		"a,,c\nx,y,z\nu,v,w\n":               `, ["a" "" "c"]`,
		",value\n0,1.5\n":                    `, ["" "value"]`,
		"a;b,c;d\n1;2;3\n":                   `; ["a" "b,c" "d"]`,
		"a,b\n1,2,3\n4,5\n":                  `, ["a" "b"]`,
		"\"two\nlines\"|b\n1|2\n":            `| ["two\nlines" "b"]`,
		"id,tags\n1,a;b;c\n2,d;e;f\n3,g;h;i": `, ["id" "tags"]`,
	} {
		l, err := CSV.ReadLayout([]byte(text), true, 0, true)
		if got := fmt.Sprintf("%c %q", l.Separator, l.Columns); got != want || err != nil {
			t.Errorf("%q has %s: %v", text, got, err)
		}
	}
}

var tableSeeds = []string{
	"a,b\n1,2\n",
	"\"a\nb\",\"\"\"\"\r\n,x",
	"5\" disk,\"open\n",
	"\"a\"b,c\n",
	"\n \n,,\n",
	"sep=;\na;b\n",
	"a\r\r\nb\rc",
}

func FuzzCSVAgreesWithTheStandardLibrary(f *testing.F) {
	for _, seed := range tableSeeds {
		f.Add(seed)
	}
	read := func(text string) ([][]string, error) {
		r := csv.NewReader(strings.NewReader(text))
		r.FieldsPerRecord = -1
		records, err := r.ReadAll()
		return slices.DeleteFunc(records, isBlank), err
	}
	f.Fuzz(func(t *testing.T, text string) {
		b, err := Parse(CSV, false, []byte(text))
		want, refused := read(text)
		if refused != nil || errors.Is(err, ErrEncoding) || strings.Contains(text, "\r\r") ||
			strings.HasPrefix(text, BOM) {
			return // The library is stricter about quotes, and keeps a mark and doubled CRs.
		}
		var got [][]string
		for record := range b.Records() {
			got = append(got, CSV.Values(record))
		}
		if got = slices.DeleteFunc(got, isBlank); err != nil || !slices.EqualFunc(got, want, slices.Equal) {
			t.Fatalf("got %q, want %q: %v", got, want, err)
		}
	})
}

func isBlank(record []string) bool { return strings.Trim(strings.Join(record, ""), " \t\r\n") == "" }

func FuzzTheScannerDoesNotDependOnPieces(f *testing.F) {
	for i, seed := range tableSeeds {
		f.Add([]byte(seed), uint8(i))
	}
	f.Fuzz(func(t *testing.T, data []byte, size uint8) {
		whole, pieces := Scanner{Separator: ','}, Scanner{Separator: ','}
		whole.Skip(data)
		for piece := range slices.Chunk(data, int(size)+1) {
			pieces.Skip(piece)
		}
		if whole != pieces {
			t.Fatalf("whole it ends as %+v, and in pieces as %+v", whole, pieces)
		}
	})
}

func FuzzALayoutEndsAtARecordAndItsHeaderSurvives(f *testing.F) {
	for _, seed := range tableSeeds {
		f.Add([]byte(seed), true)
		f.Add([]byte(seed), false)
	}
	f.Fuzz(func(t *testing.T, head []byte, whole bool) {
		l, err := CSV.ReadLayout(head, whole, 0, true)
		if err != nil {
			return
		}
		header, _, err := l.Cleaner(CSV, l.Columns)
		if got := CSV.Values(header); err != nil || !slices.Equal(got, l.Columns) {
			t.Fatalf("%q became %q: %v", l.Columns, got, err)
		}
		if l.Start > 0 && head[l.Start-1] != '\n' && (!whole || l.Start != len(head)) {
			t.Fatalf("the records start at %d", l.Start)
		}
	})
}

func FuzzJSONAgreesWithTheStandardLibrary(f *testing.F) {
	for _, seed := range []string{`{}`, ` {"a" : [1,{"b":"]\""}], "c\\":null,"a":-1.5e3 } `, `{"é":"\ud83d\ude00"}`, "01", "1e5"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		clean := bytes.ToValidUTF8(text, nil)
		var back string
		if err := json.Unmarshal(appendJSONString(nil, clean), &back); err != nil || back != string(clean) {
			t.Fatalf("the string came back as %q: %v", back, err)
		}
		number := json.Valid(text) && len(bytes.Trim(text, "+-.0123456789eE")) == 0
		if isJSONNumber(text) != number {
			t.Fatalf("it is a number: %v", number)
		}
		members, err := splitObject(nil, clean)
		var want map[string]json.RawMessage
		if json.Unmarshal(clean, &want) != nil || want == nil {
			return
		}
		got := map[string]json.RawMessage{}
		for _, m := range members {
			var key string
			err = errors.Join(err, json.Unmarshal(m.key, &key))
			got[key] = m.value
		}
		if err != nil || !maps.EqualFunc(got, want, func(a, b json.RawMessage) bool { return bytes.Equal(a, b) }) {
			t.Fatalf("got %q, want %q: %v", got, want, err)
		}
	})
}

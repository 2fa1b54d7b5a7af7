package postgres

import (
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/coordd/coordd/connector"
)

func FuzzAPasswordIsRefusedAndNeverShown(f *testing.F) {
	f.Add("app", "/?@", "127.0.0.1:1/db")
	f.Add("", "", "?x=%")
	f.Fuzz(func(t *testing.T, user, password, rest string) {
		const secret = "hunter2"
		_, _, err := parseURL("postgres://"+user+":"+secret+password+"@"+rest, "tables")
		if err == nil || strings.Contains(err.Error(), secret) {
			t.Fatalf("got %v", err)
		}
	})
}

func FuzzOptionsArriveAsTheyWereGiven(f *testing.F) {
	f.Add(`a,"B c"`, "x+y z&=%@:")
	f.Fuzz(func(t *testing.T, tables, name string) {
		if name == "" || strings.Contains(name, "\x00") {
			return // One gets a default, and the server takes no other.
		}
		query := url.Values{"tables": {tables}, "application_name": {name}, "sslmode": {"disable"}}
		config, own, err := parseURL("postgres://app@127.0.0.1:1/db?"+query.Encode(), "tables")
		if err != nil {
			t.Fatal(err)
		}
		if got := config.RuntimeParams["application_name"]; own["tables"] != tables || got != name {
			t.Fatalf("got %q and %q", own, got)
		}
	})
}

func FuzzQuotedNamesSurviveAList(f *testing.F) {
	f.Add("shop", `a,"b`, `,`)
	f.Fuzz(func(t *testing.T, schema, first, second string) {
		names := []string{quote(schema, first), "plain", quote(second)}
		if got := splitNames(strings.Join(names, ",")); !slices.Equal(got, names) {
			t.Fatalf("%q became %q", names, got)
		}
	})
}

// FuzzVisible holds the 32 bits that are kept against the server's own 64.
func FuzzVisible(f *testing.F) {
	f.Add(uint64(1<<32+5), uint16(9), int16(-7), "1:2:x")
	f.Add(uint64(70000), uint16(3), int16(-4), "7")
	f.Fuzz(func(t *testing.T, next uint64, age uint16, distance int16, noise string) {
		running, xid := next-1-uint64(age), next+uint64(distance)
		v, err := parseVisible(fmt.Sprintf("%d:%d:%[1]d", running, next))
		if want := distance < 0 && xid != running; err != nil || v.includes(uint32(xid)) != want {
			t.Fatalf("%+v includes %d: want %v; %v", v, xid, want, err)
		}
		if _, err := parseVisible(noise); err == nil && strings.Trim(noise, "0123456789:,") != "" {
			t.Fatalf("%q passes for a snapshot", noise)
		}
	})
}

// FuzzArraysAgreeWithPgx has pgx write and read the server's text. "N" stands for NULL.
func FuzzArraysAgreeWithPgx(f *testing.F) {
	f.Add(`a|N||NULL|"q" \|{,}|é`)
	f.Fuzz(func(t *testing.T, list string) {
		if !utf8.ValidString(list) || strings.Contains(list, "\x00") {
			return // No text of the server is like that.
		}
		var want []*string
		for text := range strings.SplitSeq(list, "|") {
			if want = append(want, &text); text == "N" {
				want[len(want)-1] = nil
			}
		}
		differs := func(got []*string) bool {
			return !slices.EqualFunc(
				got,
				want,
				func(a, b *string) bool { return a == b || a != nil && b != nil && *a == *b },
			)
		}
		pgx, array := pgtype.NewMap(), valueType{base: pgtype.TextOID, array: true}
		text, err := pgx.Encode(pgtype.TextArrayOID, pgtype.TextFormatCode, want, nil)
		if err != nil {
			t.Fatal(err)
		}
		var got []*string
		inJSON := array.appendJSON(nil, text)
		if err := json.Unmarshal(inJSON, &got); err != nil || differs(got) {
			t.Fatalf("%s became %s: %v", text, inJSON, err)
		}
		back, err := array.fromJSON(inJSON, true)
		if err == nil {
			err = pgx.Scan(pgtype.TextArrayOID, pgtype.TextFormatCode, []byte(back), &got)
		}
		if err != nil || differs(got) {
			t.Fatalf("%s became %s: %v", inJSON, back, err)
		}
	})
}

// exampleTarget is a table with the key id.
func exampleTarget() *target {
	t := &target{table: &table{Name: "t", Key: []string{"id"}}, byName: map[string]*targetColumn{}}
	for _, c := range []targetColumn{
		{column{Name: "id", NotNull: true}, valueType{base: pgtype.Int8OID}},
		{column{Name: "tags"}, valueType{base: pgtype.TextOID, array: true}},
		{column{Name: "doc"}, valueType{base: pgtype.JSONBOID}},
	} {
		t.Columns, t.byName[c.Name] = append(t.Columns, c.column), &c
	}
	return t
}

// A step that is staged must be one that a commit can apply: a value of each column for each row, with the key.
func FuzzARecordIsRefusedOrMakesWholeSteps(f *testing.F) {
	f.Add([]byte(`{"id":1,"tags":[["a",null]],"doc":{"x":"\u00e9"}}`), false)
	f.Add([]byte(`{"op":"u","before":{"id":1},"after":{"id":2,"doc":"null"},"source":{"lsn":7}}`), false)
	f.Add([]byte(`{"op":"u","before":null,"after":{"id":2},"unchanged":["doc"],"source":{}}`), false)
	f.Add([]byte(`{"id":1}`), true)
	f.Fuzz(func(t *testing.T, text []byte, tombstone bool) {
		record := connector.Record{Value: text}
		if tombstone {
			record = connector.Record{Key: text}
		}
		var b batch
		if b.add(&sink{upsert: true}, exampleTarget(), record) != nil {
			return
		}
		if !json.Valid(text) {
			t.Fatal("the record was taken, and is not JSON")
		}
		for _, s := range b.steps {
			uneven := slices.ContainsFunc(s.Values, func(values []*string) bool { return len(values) != len(s.LSNs) })
			key := slices.Index(s.Columns, "id")
			if uneven || len(s.Values) != len(s.Columns) ||
				s.Action != actTruncate && (key < 0 || slices.Contains(s.Values[key], nil)) {
				t.Fatalf("the step is %+v", s)
			}
		}
	})
}

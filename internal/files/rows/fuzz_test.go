package rows

import (
	"bytes"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func FuzzATableSurvivesConversion(f *testing.F) {
	f.Add([]byte("id,\"a,b\"\n1.10,\"x\ty\"\"\n\"\n007,\n"))
	f.Add([]byte("only\n\"\"\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		table, err := Parse(CSV, true, text)
		if err != nil || len(table.Data) == 0 {
			return
		}
		cells := func(b Batch) [][]string {
			all := [][]string{b.Columns()}
			for record := range b.Records() {
				all = append(all, b.Format.Values(record))
			}
			return all
		}
		names := slices.Compact(slices.Sorted(slices.Values(table.Columns())))
		for _, through := range []Format{TSV, JSONL} {
			other, err := (&Converter{To: through}).Convert(table)
			if err != nil && through == JSONL && len(names) < len(table.Columns()) {
				continue // An object cannot have a key twice.
			} else if err != nil {
				t.Fatal(err)
			}
			back, err := (&Converter{To: CSV}).Convert(other)
			if err != nil || !slices.EqualFunc(cells(back), cells(table), slices.Equal) {
				t.Fatalf("through %s, %q became %q: %v", through, cells(table), cells(back), err)
			}
		}
	})
}

// escapes matches each escape of a JSON string in turn, and captures half of a surrogate pair.
var escapes = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)|\\.`)

func FuzzAFieldIsExactOrRefused(f *testing.F) {
	for _, seed := range []string{`\ud83d\ude00\n`, `\ud83d`, `\uFFFD�`, `\\ufffd\ud800`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, escaped string) {
		quoted := []byte(`"` + strings.ToValidUTF8(escaped, "") + `"`)
		var want string
		if json.Unmarshal(quoted, &want) != nil {
			return
		}
		halved := slices.ContainsFunc(escapes.FindAllSubmatch(quoted, -1), func(m [][]byte) bool { return m[1] != nil })
		got, _, err := jsonField("k")(bytes.Join([][]byte{[]byte(`{"k":`), quoted, []byte("}\n")}, nil))
		if (err != nil) != halved || err == nil && got != want {
			t.Fatalf("%s became %q, %v", quoted, got, err)
		}
	})
}

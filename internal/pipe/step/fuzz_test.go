package step

import (
	"slices"
	"testing"

	"github.com/coordd/coordd/internal/files/rows"
)

// A record that a command passes on must never be taken for a header and so be lost, whatever columns it keeps.
func FuzzAValueOfTheInputNeverNamesAColumn(f *testing.F) {
	f.Add([]byte("id,name\n1,Name\n"))
	f.Add([]byte("\"a\"\"b\",c\n\"A\"\"B\",\n"))
	f.Add([]byte("A\"\"\nA\"\""))
	f.Fuzz(func(t *testing.T, text []byte) {
		input, err := rows.Parse(rows.CSV, true, text)
		if err != nil {
			return
		}
		for record := range input.Records() {
			values := rows.CSV.Values(record)
			if namesAColumn(input, values) {
				t.Fatalf("%q is taken for a header", values)
			}
			if source, err := findHeader(input, rows.CSV, record); source != HeaderInput &&
				!slices.Equal(values, input.Columns()) {
				t.Fatalf("for %q the header is %q, %v", record, source, err)
			}
		}
	})
}

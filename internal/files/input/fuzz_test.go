package input

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/coordd/coordd/internal/files/rows"
)

func FuzzASpanSurvivesItsID(f *testing.F) {
	f.Add("a \"b\"\n\xff", "modified 1", int64(9), uint8(2), `"a" "" 1 0 1 3`)
	f.Fuzz(func(t *testing.T, name, version string, n int64, reuses uint8, id string) {
		spans := []span{{File: File{Name: name, Version: version, Size: n}, Start: n / 2, End: noEnd}}
		if parsed, err := parseSpan(id); err == nil {
			spans = append(spans, parsed)
		}
		for _, s := range spans {
			if got, err := parseSpan(s.id() + takenFile{Reuses: int(reuses)}.idSuffix()); err != nil || got != s {
				t.Fatalf("%+v became %+v, %v", s, got, err)
			}
		}
	})
}

// No folder is passed over that has a file which matches.
func FuzzAGlobOpensTheFoldersOfItsMatches(f *testing.F) {
	f.Add("2*/[a-c]/*.csv", "2030/b/x.csv")
	f.Add("a[/x]b/*", "axb/c")
	f.Add(`a\/b/*`, "a/b/c")
	f.Fuzz(func(t *testing.T, glob, name string) {
		in := &Input{config: Config{Glob: glob}}
		// path.Match lets [^x] stand for a slash, which no shell does.
		moreSlashes := strings.Contains(glob, "/") && strings.Count(name, "/") > strings.Count(glob, "/")
		if strings.Contains("/"+name+"/", "//") || moreSlashes || !matches(glob, name) {
			return
		}
		for i := range len(name) {
			if name[i] == '/' && !in.mayHoldMatches(name[:i]) {
				t.Fatalf("the folder %q is not opened", name[:i])
			}
		}
	})
}

// A file that is still growing must not get another start of its records than it has in the end.
func FuzzThePreambleDoesNotDependOnHowMuchWasRead(f *testing.F) {
	f.Add([]byte(rows.BOM+"title\r\nid,\"a\nb\"\r\n1,2\n"), uint8(9), uint8(1), true, false)
	f.Add([]byte("K\xf6ln,b\n1,2\n"), uint8(7), uint8(0), true, true)
	f.Fuzz(func(t *testing.T, text []byte, cut, skip uint8, table, latin1 bool) {
		config := Config{Format: rows.JSONL, SkipLines: int(skip % 3)}
		if table {
			config.Format, config.Separator = rows.CSV, ","
		}
		if latin1 {
			config.Encoding = "latin1"
		}
		in := inMemory(t, config)
		whole, err := in.parsePreamble(text, true)
		if err != nil {
			return
		}
		if whole.start < 0 || whole.start > int64(len(text)) {
			t.Fatalf("the records start at %d", whole.start)
		}
		head := text[:min(int(cut), len(text))]
		if !bytes.Contains(head, []byte{'\n'}) {
			return // Nothing is read of a file without a whole line.
		}
		if p, err := in.parsePreamble(head, false); err == nil && p.start != whole.start {
			t.Fatalf("they start at %d, but in %q at %d", whole.start, head, p.start)
		}
	})
}

// The standard library differs in two ways: it refuses zeros after the last member, and takes a header's reserved bits.
func FuzzGzipAgreesWithTheStandardLibrary(f *testing.F) {
	f.Add([]byte(gzipped("a\n") + gzipped("") + gzipped("b\n")))
	f.Add([]byte(gzipped("a\n") + "\x00\x00"))
	f.Add([]byte(gzipped("a\n") + "\x1f\x8b"))
	f.Fuzz(func(t *testing.T, data []byte) {
		const most = 1 << 20
		got, err := io.ReadAll(io.LimitReader(packings[".gz"].unpack(io.NopCloser(bytes.NewReader(data))), most))
		if err != nil && !errors.Is(err, ErrDamaged) {
			t.Fatalf("%v is not ErrDamaged", err)
		}
		var want []byte
		reference, wantErr := gzip.NewReader(bytes.NewReader(data))
		if wantErr == nil {
			want, wantErr = io.ReadAll(io.LimitReader(reference, most))
		}
		padded, refused := bytes.HasSuffix(data, []byte{0}), err != nil && !errors.Is(err, gzip.ErrHeader)
		if err == nil && (!bytes.Equal(got, want) || wantErr != nil && !padded) || refused && wantErr == nil {
			t.Fatalf("got %q, %v; want %q, %v", got, err, want, wantErr)
		}
	})
}

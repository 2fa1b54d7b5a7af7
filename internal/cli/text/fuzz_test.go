package text

import (
	"strconv"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func FuzzALineIsHarmlessAndLosesNothing(f *testing.F) {
	f.Add("a\x1b[2J\n\u202e\xffé'")
	f.Fuzz(func(t *testing.T, s string) {
		line := Line(s)
		if !utf8.ValidString(line) || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsGraphic(r) }) {
			t.Fatalf("got %q", line)
		}
		if back, err := strconv.Unquote(`"` + line + `"`); !strings.ContainsAny(s, `"\`) && (err != nil || back != s) {
			t.Fatalf("%s reads as %q, %v", line, back, err)
		}
	})
}

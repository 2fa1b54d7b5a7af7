package steering

import (
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	hexPrefix = "hex:"
	// maxAdvice is the most bytes of id and positions that SeekAdvice spells out. An error's text is bounded.
	maxAdvice = 2 << 10
)

// Text spells a split's id or position so that a terminal shows it as it is and [Parse] reads it back: printable text
// stands for itself, and all else is "hex:" and the bytes.
func Text(b []byte) string {
	s := string(b)
	unprintable := func(r rune) bool { return !unicode.IsPrint(r) }
	if !utf8.Valid(b) || strings.ContainsFunc(s, unprintable) || strings.HasPrefix(s, hexPrefix) {
		return hexPrefix + hex.EncodeToString(b)
	}
	return s
}

// Parse is the reverse of [Text]. Its result is never nil.
func Parse(s string) ([]byte, error) {
	digits, isHex := strings.CutPrefix(s, hexPrefix)
	if !isHex {
		return append([]byte{}, s...), nil
	}
	b, err := hex.AppendDecode([]byte{}, []byte(digits))
	if err != nil {
		return nil, fmt.Errorf("%.200q starts with %q, so pairs of hexadecimal digits must follow", s, hexPrefix)
	}
	return b, nil
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_@%+:,./-]+$`)

// Word is [Text] as one word of a POSIX shell.
func Word(b []byte) string {
	s := Text(b)
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// SeekAdvice returns the command that makes a split jump from one position to another, or "" if it would be too long.
func SeekAdvice(job, source string, split, from, to []byte) string {
	if len(split)+len(from)+len(to) > maxAdvice {
		return ""
	}
	end := ""
	if strings.HasPrefix(Text(split), "-") {
		end = "-- "
	}
	return fmt.Sprintf("coordd split seek %s --source=%s --from=%s --to=%s %s%s",
		Word([]byte(job)), Word([]byte(source)), Word(from), Word(to), end, Word(split))
}

package input

import (
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/encoding/unicode"

	"github.com/coordd/coordd/internal/files/rows"
	"github.com/coordd/coordd/internal/storage"
)

// Config says which files to read, and how. Only Exclude, Unchecked, GiveUp, SkipUnreadableFolders, Log and
// Advise may change during a job, because the others shape its splits and positions.
type Config struct {
	// URL is resolved, as by storage.Resolve.
	URL string
	// Glob matches a file's last element or, if it has a slash, its whole name.
	Glob string
	// Exclude has patterns like Glob, which also match folders.
	Exclude   []string
	BlockSize int64

	// Format is empty if none was given. That reads lines, and unpacks only gzip.
	Format    rows.Format
	NoHeader  bool
	Separator string
	SkipLines int
	Encoding  string

	// Watch keeps taking new files, each once. Follow reads files as they grow.
	Watch, Follow bool
	// InOrder makes one split of each file, also of an empty one, and lets each keep its own columns.
	InOrder bool
	// WholeFiles makes one block of each file, which is neither unpacked nor cut.
	WholeFiles bool

	// Unchecked first offers each block of JSON lines as rows.Batch.Unchecked, except under Follow or an Encoding.
	Unchecked bool

	// GiveUp has the paths, URLs or names of files of which nothing more is read.
	GiveUp []string
	// SkipUnreadableFolders makes a Problem of a folder that cannot be listed. Otherwise listing fails,
	// and can be tried again when the folder is readable.
	SkipUnreadableFolders bool
	// Taken is required under Watch.
	Taken TakenStore
	Log   hclog.Logger
	// Advise, if set, returns what the user can do about a warning, or nothing.
	Advise func(error) string
}

// TakenStore keeps the record of the files that a watching job has taken. All its workers share it.
type TakenStore interface {
	// Load returns the stored versions, oldest first. After a crash the later ones may be cut short.
	Load(context.Context) ([][]byte, error)
	// Store adds a version durably, and may then remove the older ones.
	Store(context.Context, []byte) error
}

// OptionError is a mistake in the field of a Config that Option names.
type OptionError struct {
	Option string
	Err    error
}

func (e *OptionError) Error() string { return e.Option + ": " + e.Err.Error() }
func (e *OptionError) Unwrap() error { return e.Err }

func optionError(option, format string, args ...any) error {
	return &OptionError{Option: option, Err: fmt.Errorf(format, args...)}
}

// Check reports the mistakes that show without looking at files, as an *OptionError.
func (c Config) Check() error {
	if err := checkPatterns("Glob", c.Glob); err != nil {
		return err
	}
	if err := checkPatterns("Exclude", c.Exclude...); err != nil {
		return err
	}
	if c.Format != "" {
		if _, err := rows.ParseFileFormat(string(c.Format)); err != nil {
			return &OptionError{"Format", err}
		}
	}
	enc, err := findEncoding(c.Encoding)
	switch {
	case err != nil:
		return &OptionError{"Encoding", err}
	case c.BlockSize < 1:
		return optionError("BlockSize", "it must be at least 1 byte")
	case c.SkipLines < 0:
		return optionError("SkipLines", "it cannot be negative")
	case c.NoHeader && !c.Format.HasColumns():
		return optionError("NoHeader", "only the formats csv and tsv have a header")
	case c.Separator != "" && !c.Format.HasColumns():
		return optionError("Separator", "only the formats csv and tsv have one")
	case c.Separator != "" && c.separator() == 0:
		return optionError("Separator", "%q is not one ASCII character other than a quote or a line break", c.Separator)
	case c.WholeFiles && (!c.Format.IsLines() || c.SkipLines > 0 || c.Encoding != ""):
		return optionError("WholeFiles",
			"whole files are passed on untouched, with no format, encoding or skipped lines")
	case c.Format == rows.Parquet && (c.Follow || c.SkipLines > 0 || c.Encoding != ""):
		return optionError("Format", "Parquet is not text: it has no encoding, and no lines to skip or to follow")
	case !c.Follow:
		return nil
	case c.Watch:
		return optionError("Follow", "following takes new files too, so leave watching out")
	case c.InOrder || c.WholeFiles:
		return optionError("Follow", "a followed file has no end, so it cannot be handled as a whole")
	case storage.IsS3(c.URL):
		return optionError("Follow", "objects on S3 do not grow; watch for new ones instead")
	case enc != nil && !isSingleByte(enc):
		return optionError("Follow", "it reads UTF-8 and encodings of one byte a character, and %s is neither",
			c.Encoding)
	}
	return nil
}

func checkPatterns(option string, patterns ...string) error {
	for _, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil {
			return optionError(option, "%q is not a valid pattern; use *, ? and [a-z], as in '*.csv'", pattern)
		}
	}
	return nil
}

// separator returns the separator that was given, or 0.
func (c Config) separator() byte {
	switch s := c.Separator; {
	case s == `\t` || s == "tab":
		return '\t'
	case len(s) == 1 && s[0] < 0x80 && !strings.Contains("\"\r\n", s):
		return s[0]
	}
	return 0
}

// findEncoding looks a name up among those of the web, and then of IANA. It returns nil for UTF-8.
func findEncoding(name string) (encoding.Encoding, error) {
	if name == "" {
		return nil, nil
	}
	// People write latin-1, euc_jp and utf16, where the registries have latin1, euc-jp and utf-16.
	hyphens := strings.NewReplacer("_", "-", "utf16", "utf-16")
	for _, spelling := range []string{name, strings.ReplaceAll(name, "-", ""), hyphens.Replace(strings.ToLower(name))} {
		enc, err := htmlindex.Get(spelling)
		if err != nil || enc == encoding.Replacement {
			enc, _ = ianaindex.IANA.Encoding(spelling)
		}
		if enc == unicode.UTF8 {
			return nil, nil
		} else if enc != nil {
			return enc, nil
		}
	}
	return nil, fmt.Errorf("%q is not a known encoding; try utf-8, utf-16, latin1, windows-1252 or shift_jis", name)
}

// isSingleByte reports whether text in an encoding can be cut into records before it is decoded.
func isSingleByte(enc encoding.Encoding) bool {
	m, ok := enc.(*charmap.Charmap)
	return ok && m.DecodeByte('\n') == '\n' && m.DecodeByte('"') == '"' // EBCDIC has them elsewhere.
}

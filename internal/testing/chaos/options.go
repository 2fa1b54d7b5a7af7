package chaos

import (
	"fmt"
	"slices"
	"strings"
)

// option is something that a run has only if it is asked for, because it excludes something else or needs more than Go.
type option string

const (
	always         option = ""
	withTLS        option = "tls"
	withS3         option = "s3"
	withFive       option = "five"
	withClocks     option = "clocks"
	withUpgrade    option = "upgrade"
	withPython     option = "python"
	withConnectors option = "connectors"
)

var allOptions = Options{withTLS, withS3, withFive, withClocks, withUpgrade, withPython, withConnectors}

// Options is a flag.Value.
type Options []option

// Set takes names separated by spaces, or "all".
func (o *Options) Set(names string) error {
	for name := range strings.FieldsSeq(names) {
		switch {
		case name == "all":
			*o = slices.Clone(allOptions)
		case slices.Contains(allOptions, option(name)):
			*o = append(*o, option(name))
		default:
			return fmt.Errorf("%q is none of: %s all", name, allOptions.String())
		}
	}
	return nil
}

func (o *Options) String() string { return strings.Trim(fmt.Sprint(*o), "[]") }

func (o *Options) has(want option) bool { return want == always || slices.Contains(*o, want) }

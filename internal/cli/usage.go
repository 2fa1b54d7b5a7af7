package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// arguments checks positional arguments against their names in the usage line. "[NAME]" is
// optional, and "NAME..." takes one or more.
func arguments(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		for i, name := range names {
			if i >= len(args) && !strings.HasPrefix(name, "[") {
				return usagef("missing %s", strings.TrimSuffix(name, "..."))
			}
			if i < len(args) && args[i] == "" {
				return usagef("%s is empty", strings.Trim(name, "[]."))
			}
			if strings.HasSuffix(name, "...") {
				return nil
			}
		}
		if len(args) > len(names) {
			return usagef("unexpected argument %q", args[len(names)])
		}
		return nil
	}
}

// flagsFromEnv gives each named flag that is not on the command line the value of its variable:
// COORDD_TLS_DIR for --tls-dir. With no names it does so for all of cmd's flags.
func flagsFromEnv(cmd *cobra.Command, names ...string) error {
	if len(names) == 0 {
		names = flagNames(cmd)
	}
	for _, name := range names {
		variable := "COORDD_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		if value := os.Getenv(variable); value != "" && !cmd.Flags().Changed(name) {
			if err := cmd.Flags().Set(name, value); err != nil {
				return usagef("%s: %w", variable, flagError(cmd, err))
			}
		}
	}
	return nil
}

func flagNames(cmd *cobra.Command) []string {
	var names []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if !f.Hidden && f.Name != "help" {
			names = append(names, f.Name)
		}
	})
	return names
}

// flagError replaces the wording of Go's parsers with what the flag takes.
func flagError(cmd *cobra.Command, err error) error {
	if e, ok := errors.AsType[*pflag.NotExistError](err); ok && e.GetSpecifiedShortnames() == "" {
		var known []string
		for _, name := range flagNames(cmd) {
			known = append(known, "--"+name)
		}
		return fmt.Errorf("%w%s", err, didYouMean("--"+e.GetSpecifiedName(), known))
	}
	if e, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		var want string
		switch kind := e.GetFlag().Value.Type(); kind {
		case "duration":
			want = "a duration such as 500ms, 30s or 5m"
		case "bool":
			want = "true or false"
		case "int", "int32", "int64":
			want = "a whole number"
		case "uint", "uint32", "uint64":
			want = "a whole number that is not negative"
		case "float64":
			want = "a number"
		default:
			return err
		}
		return fmt.Errorf("--%s takes %s, not %q", e.GetFlag().Name, want, e.GetValue())
	}
	return err
}

// didYouMean returns a clause that offers the known name nearest to typed, or "" if none is near.
func didYouMean(typed string, known []string) string {
	const longest = 256 // No name is this long, and the distance is quadratic.
	if typed == "" || len(typed) > longest {
		return ""
	}
	typed = strings.ToLower(typed)
	best, least := "", min(3, 1+len(strings.TrimLeft(typed, "-"))/3)+1
	for _, name := range known {
		lower := strings.ToLower(name)
		d := editDistance(typed, lower)
		if strings.HasPrefix(lower, typed) {
			d = min(d, 1)
		}
		if d < least {
			best, least = name, d
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}

// editDistance counts the bytes to insert, delete, replace or swap to turn a into b.
func editDistance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					d[i][j] = min(d[i][j], 1+d[i-2][j-2])
				}
			}
		}
	}
	return d[len(a)][len(b)]
}

package pipe

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/coordd/coordd/internal/cli/text"
	"github.com/coordd/coordd/internal/files/input"
	"github.com/coordd/coordd/internal/files/rows"
	filesink "github.com/coordd/coordd/internal/files/sink"
	"github.com/coordd/coordd/internal/pipe/step"
	"github.com/coordd/coordd/internal/storage"
)

// Check reports mistakes that show without looking at files or at the cluster, and resolves the URLs.
func (c *Config) Check() error {
	if c.OutputHeader == "auto" {
		c.OutputHeader = step.HeaderAuto
	}
	checks := []func() error{c.checkValues, c.checkSystems, c.resolveURLs, c.checkEnds, c.checkCommand, c.checkFormats}
	for _, check := range checks {
		if err := check(); err != nil {
			return err
		}
	}
	c.OKExit = slices.Compact(slices.Sorted(slices.Values(c.OKExit)))
	return nil
}

func (c *Config) checkValues() error {
	switch {
	case c.From == "" || c.To == "":
		return errors.New("--from and --to are required")
	case c.Job == "":
		return errors.New("--job and a cluster are required, or else --standalone DIR")
	case c.Input.BlockSize < 1 || c.Input.BlockSize > MaxBlock:
		return fmt.Errorf("--block must be from 1 byte to %s", text.Size(MaxBlock))
	case c.Parallelism < 1 || c.Parallelism > maxParallelism:
		return fmt.Errorf("--parallelism must be from 1 to %d", maxParallelism)
	case c.Interval <= 0:
		return errors.New("--interval must be above zero, such as 1s")
	case min(c.BlockTimeout, c.CommitTimeout, c.DiscoverTimeout) < 0:
		return errors.New("--block-timeout, --commit-timeout and --discover-timeout cannot be negative")
	case c.WorkerTimeout != 0 && (c.WorkerTimeout < 100*time.Millisecond || c.WorkerTimeout > 15*time.Second):
		return errors.New("--worker-timeout must be from 100ms to 15s")
	case c.Rate < 0 || math.IsNaN(c.Rate) || math.IsInf(c.Rate, 0):
		return errors.New("--rate must be a number of records per second, or 0 for no limit")
	case len(c.OKExit) == 0 || slices.Min(c.OKExit) < 0 || slices.Max(c.OKExit) > 255:
		return errors.New("--ok-exit takes exit codes from 0 to 255, such as 0,1")
	}
	return cmp.Or(
		checkFormat("--format", c.Input.Format, rows.ParseFileFormat),
		checkFormat("--command-format", c.CommandFormat, rows.ParseFormat),
		checkFormat("--output-format", c.OutputFormat, rows.ParseFileFormat),
	)
}

func checkFormat(flag string, format rows.Format, parse func(string) (rows.Format, error)) error {
	if _, err := parse(string(format)); err != nil && format != "" {
		return fmt.Errorf("%s: %w", flag, err)
	}
	return nil
}

func (c *Config) resolveURLs() (err error) {
	for _, flag := range []struct {
		name string
		url  *string
	}{{"--from", &c.From}, {"--to", &c.To}, {"--rejects", &c.Rejects}} {
		switch {
		case *flag.url == "" || systemOf(*flag.url) != nil:
		case isStrayURL(*flag.url):
			// Package storage would repeat it in an error, or take it for a path, and it may hold a password.
			schemes := append([]string{"file", "s3"}, slices.Sorted(maps.Keys(systems))...)
			return fmt.Errorf("%s: pipe knows no such URL; give a path, or one of %s://",
				flag.name, strings.Join(schemes, "://, "))
		case *flag.url == "-":
			const reason = "cannot be standard input or output, which cannot be replayed after a failure"
			return fmt.Errorf("%s %s; give a path", flag.name, reason)
		default:
			if *flag.url, err = storage.Resolve(*flag.url); err != nil {
				return fmt.Errorf("%s: %w", flag.name, err)
			}
		}
	}
	if strings.Contains(c.Standalone, "://") {
		return errors.New("--standalone takes a directory on this machine, not a URL")
	}
	return nil
}

// isStrayURL reports whether an address that names no system has an unknown scheme, or a system's with a slash missing.
func isStrayURL(address string) bool {
	scheme, rest, found := strings.Cut(address, ":/")
	if !found || strings.Contains(scheme, "/") || strings.EqualFold(scheme, "file") || strings.EqualFold(scheme, "s3") {
		return false
	}
	return strings.HasPrefix(rest, "/") || systems[strings.ToLower(scheme)] != nil
}

// flagOf gives the flags for the options that the file source and sink may refuse.
var flagOf = map[string]string{
	"Glob": "--glob", "Exclude": "--exclude", "Encoding": "--encoding", "SkipLines": "--skip-lines",
	"NoHeader": "--no-header", "Separator": "--separator", "WholeFiles": "--each-file", "Follow": "--follow",
	"Compress": "--compress", "Mirror": "--mirror", "PartitionBy": "--partition-by",
	"RollSize": "--roll-size", "RollTime": "--roll-time", "Schema": "--schema", "Format": "--format",
}

func (c *Config) checkEnds() error {
	err := cmp.Or(c.inputConfig().Check(), c.outputConfig().Check())
	if mistake, ok := errors.AsType[*input.OptionError](err); ok && flagOf[mistake.Option] != "" {
		return fmt.Errorf("%s: %w", flagOf[mistake.Option], mistake.Err)
	}
	if mistake, ok := errors.AsType[*filesink.OptionError](err); ok && flagOf[mistake.Option] != "" {
		return fmt.Errorf("%s: %w", flagOf[mistake.Option], mistake.Err)
	}
	return err
}

func (c *Config) checkCommand() error {
	forCommand := c.Coprocess || c.Input.WholeFiles || c.CommandFormat != "" || c.OutputHeader != step.HeaderAuto
	switch {
	case forCommand && len(c.Command) == 0:
		return errors.New("--coprocess, --each-file, --command-format and --output-header need a command after --")
	case c.Coprocess && c.Input.WholeFiles:
		return errors.New("--coprocess takes records, one a line, and --each-file hands over whole files; drop one")
	}
	return nil
}

func (c *Config) checkFormats() error {
	written, header := c.writtenFormat(), c.OutputHeader
	sources := []step.HeaderSource{step.HeaderAuto, step.HeaderCommand, step.HeaderInput, step.HeaderNone}
	switch {
	case written.IsLines() && !c.outputFormat().IsLines():
		return fmt.Errorf("lines have no fields, so they cannot become %s; name what they hold with --format, "+
			"or with --command-format if a command writes them", c.outputFormat())
	case !slices.Contains(sources, header):
		return fmt.Errorf("--output-header takes auto, command, input or none, not %q", header)
	case header != step.HeaderAuto && !written.HasColumns():
		return fmt.Errorf("--output-header is for a command that writes csv or tsv, and this one writes %s; "+
			"see --command-format", written)
	case header == step.HeaderInput && (!c.Input.Format.HasColumns() || c.Input.NoHeader):
		return errors.New("--output-header input needs an input that has a header")
	case header == step.HeaderAuto && written.HasColumns() && !c.Input.Format.HasColumns():
		return fmt.Errorf("nothing tells whether the command's %s starts with a header; "+
			"give --output-header command if it does, or --output-header none", written)
	}
	return nil
}

// checkPlaces keeps what the job writes from being taken for input, and rejects from being taken for output.
func (c *Config) checkPlaces() error {
	const inside = "%s %s is inside --from %s, so %s would be read as input; choose a place outside it"
	state, err := filepath.Abs(c.Standalone)
	same := func(a, b string) bool { return storage.Within(a, b) && storage.Within(b, a) }
	switch {
	case systemOf(c.To) == nil && storage.Within(c.To, c.From):
		return fmt.Errorf(inside, "--to", c.To, c.From, "output")
	case c.Rejects != "" && storage.Within(c.Rejects, c.From):
		return fmt.Errorf(inside, "--rejects", c.Rejects, c.From, "rejects")
	case c.Rejects != "" && same(c.Rejects, c.To):
		return fmt.Errorf("--rejects and --to are both %s, so rejects would pass for output; choose two places", c.To)
	case c.Standalone == "":
		return nil
	case err != nil:
		return err
	case storage.Within(state, c.From) && (same(state, c.From) || !strings.HasPrefix(filepath.Base(state), ".")):
		return fmt.Errorf(inside, "--standalone", state, c.From, "the node's files")
	case storage.Within(c.From, state) || storage.Within(c.To, state) || c.Rejects != "" && storage.Within(c.Rejects, state):
		// Messages advise removing this directory to start anew.
		return fmt.Errorf("--standalone %s holds the input or the output; give it a directory of its own", state)
	}
	return nil
}

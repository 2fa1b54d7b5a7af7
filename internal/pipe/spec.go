package pipe

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/coordd/coordd/internal/files/rows"
	"github.com/coordd/coordd/worker"
)

// spec declares the job. Its properties are a stored format, and the cluster refuses a worker whose properties differ.
//
// A flag that the first release lacks adds nothing unless it is set, so that both releases can serve one job. Those
// that no revision may change are written into the values of --from and --to. As properties of their own they could be
// added by a revision, because the cluster holds a worker only to the fixed properties that the job already has.
func (c *Config) spec() worker.JobSpec {
	in, out := c.Input, c.Output
	codes := make([]string, len(c.OKExit))
	for i, code := range c.OKExit {
		codes[i] = strconv.Itoa(code)
	}
	from := withFlags(identityOf(c.From), []setting{
		{"--format", in.Format}, {"--no-header", in.NoHeader}, {"--separator", in.Separator},
		{"--skip-lines", in.SkipLines}, {"--encoding", strings.ToLower(in.Encoding)},
		{"--follow", in.Follow}, {"--each-file", in.WholeFiles},
	})
	// Output that is held back for a later file would be mixed with that of a revision in another format.
	var heldFormat, heldText rows.Format
	if held := out.Mirror || out.RollSize > 0 || out.RollTime > 0; held && !c.outputFormat().IsLines() {
		if heldFormat = c.outputFormat(); heldFormat == rows.Parquet {
			heldText = c.sinkFormat()
		}
	}
	to := withFlags(identityOf(c.To), []setting{
		{"--mirror", out.Mirror}, {"--partition-by", joinWords(out.PartitionBy)}, {"--compress", out.Compress},
		{"--output-format", heldFormat}, {"--command-format", heldText},
	})
	properties := []worker.Property{
		{Name: "--from", Value: from, Fixed: true},
		{Name: "--to", Value: to, Fixed: true},
		{Name: "--glob", Value: in.Glob, Fixed: true},
		{Name: "--block", Value: strconv.FormatInt(in.BlockSize, 10), Fixed: true},
		{Name: "--watch", Value: strconv.FormatBool(in.Watch), Fixed: true},
		{Name: "--rejects", Value: c.Rejects},
		{Name: "--ok-exit", Value: strings.Join(codes, ",")},
		{Name: "command", Value: joinWords(c.Command)},
	}
	for _, s := range []setting{
		{"--exclude", joinWords(slices.Sorted(slices.Values(in.Exclude)))}, {"--coprocess", c.Coprocess},
		{"--command-format", c.CommandFormat}, {"--output-header", c.OutputHeader}, {"--output-format", c.OutputFormat},
		{"--roll-size", out.RollSize}, {"--roll-time", out.RollTime}, {"--schema", out.Schema},
	} {
		if s.isSet() {
			properties = append(properties, worker.Property{Name: s.flag, Value: fmt.Sprint(s.value)})
		}
	}
	return worker.JobSpec{
		Name: c.Job, Revision: c.Revision, Interval: c.Interval, FromSavepoint: c.FromSavepoint,
		CommitTimeout: c.CommitTimeout, DiscoverTimeout: c.DiscoverTimeout, WorkerTimeout: c.WorkerTimeout,
		Properties: properties,
	}
}

// setting is a flag and its value.
type setting struct {
	flag  string
	value any
}

func (s setting) isSet() bool { return !reflect.ValueOf(s.value).IsZero() }

// withFlags returns the URL, followed by the flags that are set.
func withFlags(url string, settings []setting) string {
	for _, s := range settings {
		if s.value == true {
			url += " " + s.flag
		} else if s.isSet() {
			url += fmt.Sprintf(" %s %v", s.flag, s.value)
		}
	}
	return url
}

func joinWords(words []string) string {
	quoted := slices.Clone(words)
	for i, word := range words {
		if word == "" || strings.ContainsAny(word, ` "`) {
			quoted[i] = strconv.Quote(word)
		}
	}
	return strings.Join(quoted, " ")
}

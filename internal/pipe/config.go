package pipe

import (
	"cmp"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/internal/files/input"
	"github.com/coordd/coordd/internal/files/rows"
	filesink "github.com/coordd/coordd/internal/files/sink"
	"github.com/coordd/coordd/internal/pipe/command"
	"github.com/coordd/coordd/internal/pipe/step"
	"github.com/coordd/coordd/internal/storage"
	"github.com/coordd/coordd/internal/table"
	"github.com/coordd/coordd/worker"
)

const (
	// DefaultBlock makes the start of a command cheap beside its run, and a retry cheap too.
	DefaultBlock = 8 << 20
	// MaxBlock is the largest block. Each subtask holds one in memory.
	MaxBlock = 1 << 30
)

// Config holds the flags of coordd pipe, under their names.
type Config struct {
	Job               string
	From, To, Rejects string
	// Input and Output hold the flags that only files have. Their other fields follow from the rest of the Config.
	Input  input.Config
	Output filesink.Config

	// Command is empty to copy or convert the records.
	Command       []string
	Coprocess     bool
	CommandFormat rows.Format
	OutputHeader  step.HeaderSource
	OutputFormat  rows.Format
	OKExit        []int
	BlockTimeout  time.Duration
	Rate          float64

	Parallelism                    int
	Interval                       time.Duration
	CommitTimeout, DiscoverTimeout time.Duration
	WorkerTimeout                  time.Duration
	Revision                       uint64
	FromSavepoint                  string

	// Standalone is the directory of a node inside this process. Here it only changes what messages advise.
	Standalone string
	// Worker says where the cluster is.
	Worker worker.Config
	// Log is for what concerns the input and the command. It is required.
	Log hclog.Logger
	// OnProgress, if set, is told a few times a second how many bytes of input the committed output covers. The total
	// is -1 if the input has no end.
	OnProgress func(done, total int64)

	// untouched is set by Check if records go from one outside system to another as they are.
	untouched bool
}

// ErrorsURL returns the place of the list of errors.
func (c *Config) ErrorsURL() string { return storage.Join(c.Rejects, ".errors") }

// writtenFormat is the format of the records before they are converted. A command is taken to write what it reads. One
// that reads lines or whole files, from which nothing can be converted, is taken to write the output's format.
func (c *Config) writtenFormat() rows.Format {
	switch {
	case c.CommandFormat != "":
		return c.CommandFormat
	case len(c.Command) > 0 && c.Input.Format.IsLines():
		return cmp.Or(c.OutputFormat.OfRecords(), rows.Lines)
	}
	return cmp.Or(c.Input.Format.OfRecords(), rows.Lines)
}

// outputFormat is the format of the output's files. Parquet that is only copied stays Parquet.
func (c *Config) outputFormat() rows.Format {
	if c.Input.Format == rows.Parquet && len(c.Command) == 0 {
		return cmp.Or(c.OutputFormat, rows.Parquet)
	}
	return cmp.Or(c.OutputFormat, c.writtenFormat())
}

// sinkFormat is the format of the records that the sink gets. It makes Parquet of them itself.
func (c *Config) sinkFormat() rows.Format {
	if c.outputFormat() == rows.Parquet {
		return c.writtenFormat()
	}
	return c.outputFormat()
}

// LacksLake reports whether the job needs what only coordd-lake has, and this program is not that.
func (c *Config) LacksLake() bool {
	parquet := c.Input.Format == rows.Parquet || c.OutputFormat == rows.Parquet
	return table.Parquet == nil && (parquet || strings.HasPrefix(c.To, "iceberg://"))
}

func (c *Config) inputConfig() input.Config {
	in := c.Input
	in.URL, in.InOrder, in.SkipUnreadableFolders = c.From, c.Output.Mirror, c.Rejects != ""
	// Making columns of a record checks all that reading would. A rate would cut blocks before that.
	in.Unchecked = c.outputFormat() == rows.Parquet && len(c.Command) == 0 && c.Rate == 0
	return in
}

func (c *Config) outputConfig() filesink.Config {
	out := c.Output
	out.To, out.Rejects, out.Format, out.Extension = c.To, c.Rejects, c.sinkFormat(), c.outputFormat().Extension()
	out.Parquet, out.Packed = c.outputFormat() == rows.Parquet, true
	return out
}

func (c *Config) stepConfig() step.Config {
	return step.Config{
		Program:   command.Program{Argv: c.Command, OKExit: c.OKExit, Timeout: c.BlockTimeout},
		Coprocess: c.Coprocess, Writes: c.writtenFormat(), Header: c.OutputHeader, Output: c.sinkFormat(),
		Narrow: c.Rejects != "",
	}
}

package sink

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/coordd/coordd/internal/files/output"
	"github.com/coordd/coordd/internal/files/rows"
	"github.com/coordd/coordd/internal/table"
)

// Config says where a Sink writes, and how it divides records into files. All that follows Rejects
// applies to the output only.
type Config struct {
	// To and Rejects are resolved URLs. Rejects may be empty.
	To, Rejects string

	// Format is that of the records. Only PartitionBy and Parquet look inside them.
	Format rows.Format
	// Extension, such as ".csv", ends the name of each file that the sink names.
	Extension string
	// Compress is "gzip", "zstd", "xz" or empty.
	Compress string
	// Parquet makes Parquet of the records, which must pass Writer.Admit first.
	Parquet bool
	// Packed promises that all output passes Writer.Pack in place of Admit, and is added as that returns it.
	Packed bool
	// Schema is that of Parquet. If it is nil, the job takes what SuggestSchema returns, or else infers one from the
	// first records that are admitted.
	Schema        table.Schema
	SuggestSchema func(context.Context) (table.Schema, error)
	// Mirror makes one file of the records of each Origin.
	Mirror bool
	// PartitionBy names fields. Each adds a level of folders named field=value.
	PartitionBy []string
	// RollSize and RollTime keep a subtask's output back, in its checkpoints, until a file has that many
	// bytes before compression, or its first record is that old. Zero is no limit; if both are, each
	// checkpoint publishes.
	RollSize int64
	RollTime time.Duration

	// AssumeCommitted takes the parts in a savepoint's commit for published if there is no trace of them.
	AssumeCommitted bool
	// Job returns this worker's job, by which a commit is known to have come with a savepoint. A worker may
	// commit before it has opened any subtask. If Job is nil, the job that was last opened counts.
	Job func() output.Job
	// PerOperator puts the operator into the names of files and of the staging. Without that, two operators of
	// one job in one directory would overwrite and sweep each other's parts.
	PerOperator bool
	Log         hclog.Logger
}

// OptionError names the field of a Config that is at fault.
type OptionError struct {
	Option string
	Err    error
}

func (e *OptionError) Error() string { return e.Option + ": " + e.Err.Error() }
func (e *OptionError) Unwrap() error { return e.Err }

var extensionPattern = regexp.MustCompile(`^(\.[A-Za-z0-9_-]{1,16}){0,3}$`)

// Check reports, as an *OptionError, a mistake that shows without looking at any file.
func (c Config) Check() error {
	distinctFields := slices.Compact(slices.Sorted(slices.Values(c.PartitionBy)))
	var option, problem string
	switch _, known := compressions[c.Compress]; {
	case c.To == "":
		option, problem = "To", "it is required"
	case !extensionPattern.MatchString(c.Extension):
		option, problem = "Extension", fmt.Sprintf("%q is not like .csv", c.Extension)
	case !known:
		option, problem = "Compress", fmt.Sprintf("cannot write %q; use gzip, zstd or xz", c.Compress)
	case c.RollSize < 0:
		option, problem = "RollSize", "it cannot be negative"
	case c.RollTime < 0:
		option, problem = "RollTime", "it cannot be negative"
	case c.Mirror && (c.rolls() || len(c.PartitionBy) > 0):
		option, problem = "Mirror", "one output for each input file can be neither partitioned nor rolled"
	case len(c.PartitionBy) > 0 && c.Format.IsLines():
		option, problem = "PartitionBy", "lines have no fields; the output must be csv, tsv or jsonl"
	case slices.Contains(c.PartitionBy, "") || len(distinctFields) < len(c.PartitionBy):
		option, problem = "PartitionBy", "a field's name is empty, or is given twice"
	case c.Parquet && c.Format.IsLines():
		option, problem = "Format", "lines have no fields, so they cannot become Parquet"
	case c.Parquet && c.Compress != "":
		option, problem = "Compress", "Parquet is always compressed, with zstd inside the file"
	case c.Schema != nil && !c.Parquet:
		option, problem = "Schema", "only Parquet output has one"
	case c.Schema == nil && c.Parquet && c.Mirror:
		option, problem = "Schema", "mirroring to Parquet needs one, because a file without records has columns too"
	default:
		return nil
	}
	return &OptionError{option, errors.New(problem)}
}

func (c Config) rolls() bool { return c.RollSize > 0 || c.RollTime > 0 }
